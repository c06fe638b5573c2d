"""The `forwarder` command."""
