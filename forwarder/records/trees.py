"""Sets of paths as the trees that the kernel walks, so that any number of paths takes one pass."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import TypeAlias

import msgpack
import pyarrow as pa

from forwarder import kernel
from forwarder.kernel.buffers import binary_array, column_of, flags_array, present_array, run, selection
from forwarder.kernel.codes import Column


class Wildcard(Enum):
    MEMBERS = "*"
    DESCENDANTS = ".."


Step: TypeAlias = str | int | Wildcard
Path: TypeAlias = tuple[Step, ...]

REMOVAL = b"\xc1"
"""In place of a new value, it removes the old one. No msgpack starts so."""
REMOVE_ALL = pa.array([REMOVAL])


@dataclass
class _Node:
    slot: int = -1
    merge: int = -1
    prunes: bool = False
    """What is not named in it goes, and so does a plain value in its place."""
    others: "_Node | None" = None
    children: dict[Step, "_Node"] = field(default_factory=dict)

    def reach(self, path: Path) -> Iterator["_Node"]:
        """The nodes at a path. What holds for all members holds for the named ones too."""
        if not path:
            yield self
        elif path[0] is Wildcard.MEMBERS:
            self.others = self.others or _Node()
            for child in (self.others, *self.children.values()):
                yield from child.reach(path[1:])
        else:
            if path[0] not in self.children:
                self.children[path[0]] = deepcopy(self.others) or _Node()
            yield from self.children[path[0]].reach(path[1:])

    def prune(self) -> None:
        """Keep only the nodes that have a slot, and the way to them. Slot 0 is to be the removal."""
        if self.slot >= 0:
            self.slot, self.others, self.children = -1, None, {}
            return
        for child in filter(None, (self.others, *self.children.values())):
            child.prune()
        self.prunes, self.others = True, self.others or _Node(0)

    def plain(self) -> list[object]:
        children = {step: child.plain() for step, child in self.children.items()}
        return [self.slot, self.merge, int(self.prunes), self.others and self.others.plain(), children]


@lru_cache(1024)
def _tree(paths: tuple[Path, ...], merges: tuple[Path, ...] = (), prunes: bool = False) -> bytes:
    root = _Node()
    for number, path in enumerate(paths + merges):
        for node in root.reach(path):
            setattr(node, "slot" if number < len(paths) else "merge", number)
    if prunes:
        root.prune()
    return bytes(msgpack.packb(root.plain()))


def read(
    raw: pa.Array, paths: Sequence[Path], are_records: bool = False, rows: pa.Array | None = None
) -> Column:
    """All the rows of the first path, then all of the second, and so on. No path has a wildcard.

    With `rows`, the others are passed over, and hold nothing.
    """
    slots = {path: slot for slot, path in enumerate(dict.fromkeys(paths))}
    tree, order = _tree(tuple(slots)), [slots[path] for path in paths]
    return run(kernel.read, *column_of(raw), are_records, tree, order, selection(rows))


def rewrite(
    raw: pa.Array,
    changes: Mapping[Path, pa.Array],
    merges: Mapping[Path, pa.Array] | None = None,
    are_records: bool = False,
    rows: pa.Array | None = None,
) -> tuple[pa.Array, pa.Array]:
    """The changed values, and the rows where a change was blocked by something that is no map.

    A change is msgpack for each row, or one value for all. Null leaves the place alone, and REMOVAL empties
    it. Each of `merges` is maps, whose pairs are set in the map at that path. No path has `..`.
    With `rows`, the others stay as they are.
    """
    merges = merges or {}
    columns = [part for values in (*changes.values(), *merges.values()) for part in column_of(values)]
    tree = _tree(tuple(changes), tuple(merges))
    blocked, rewritten = run(kernel.rewrite, *column_of(raw), are_records, tree, columns, selection(rows))
    return (binary_array if are_records else present_array)(rewritten), flags_array(blocked)


def select(raw: pa.Array, paths: Sequence[Path], are_records: bool = False) -> pa.Array:
    """The values with only what the paths match, and the way to it."""
    tree = _tree(tuple(paths), prunes=True)
    return present_array(
        run(kernel.rewrite, *column_of(raw), are_records, tree, column_of(REMOVE_ALL), b"")[1]
    )
