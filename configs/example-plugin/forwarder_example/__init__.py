"""Example plugins for forward-fanout."""
