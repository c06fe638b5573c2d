"""Parsers, formatters and compression."""
