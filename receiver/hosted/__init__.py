"""Jobs' transactions on this daemon: the receiving half of the `forward` output."""
