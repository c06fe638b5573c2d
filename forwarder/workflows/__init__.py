"""Digdag workflows, run durably on DBOS. They need the `flow` extra, and the core never imports them."""
