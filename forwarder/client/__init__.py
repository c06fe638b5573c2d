"""The sending side of the Forward protocol."""
