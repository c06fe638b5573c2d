"""Config files: reading them, validating options and applying diffs."""
