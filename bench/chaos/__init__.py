"""Random faults on real processes, and a count of the rows that they cost. See docs/chaos.md."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
Result: TypeAlias = tuple[Json, bool]
"""A trial's figures, and whether it passed."""
