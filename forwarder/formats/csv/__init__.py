"""The `csv` parser and formatter."""
