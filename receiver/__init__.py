"""The `forward-receiver` daemon. It has no Python API."""
