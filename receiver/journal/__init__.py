"""Agents' events on disk, from their ack until every route has delivered them."""
