"""Laying a saved diff over a config, by Embulk's rules."""

from typing import Any

from forwarder.config.tree import Items, Located, Section


def overlay(base: Any, diff: Any) -> Any:
    """Maps merge by key and lists by position; anything else is replaced. Neither is changed."""
    merged: Section | Items
    if isinstance(base, dict) and isinstance(diff, dict):
        merged = Section({**base, **{key: overlay(base.get(key), value) for key, value in diff.items()}})
        merged.anchor_holders = getattr(base, "anchor_holders", frozenset())
    elif isinstance(base, list) and isinstance(diff, list):
        merged = Items([*map(overlay, base, diff), *base[len(diff) :], *diff[len(base) :]])
    else:
        return diff
    for source in (diff, base):
        if isinstance(source, Located):
            merged.location = source.location
            merged.locations.update(source.locations)
    return merged
