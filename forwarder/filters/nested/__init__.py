"""Work inside records and json columns. Both are handled as columns of msgpack values."""
