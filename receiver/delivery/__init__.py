"""From the journal to each route's destinations, exactly once."""
