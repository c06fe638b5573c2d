"""Columns of msgpack values, in which null stands for an absent value and NIL for a null one."""

from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import kernel, records
from forwarder.conversions.arrays import only_where, per_distinct
from forwarder.kernel.buffers import binary_array, column_of, fixed_array, flags_array, present_array, run
from forwarder.kernel.codes import DIGITS_MARK, Buffer, Column
from protocol.native.heads import array_head, map_head

NIL, EMPTY_MAP, EMPTY_ARRAY = b"\xc0", b"\x80", b"\x90"
_MAP_MARKS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAY_MARKS = bytes([*range(0x90, 0xA0), 0xDC, 0xDD])


@cache
def _table_of(marks: bytes) -> bytes:
    return bytes(code in marks for code in range(256))


def _marked(raw: pa.Array, marks: bytes) -> pa.Array:
    return flags_array(bytes(run(kernel.first_bytes, *column_of(raw))).translate(_table_of(marks)))


def is_map(raw: pa.Array) -> pa.Array:
    return _marked(raw, _MAP_MARKS)


def is_array(raw: pa.Array) -> pa.Array:
    return _marked(raw, _ARRAY_MARKS)


def is_container(raw: pa.Array) -> pa.Array:
    return _marked(raw, _MAP_MARKS + _ARRAY_MARKS)


def not_nil(raw: pa.Array) -> pa.Array:
    return only_where(pc.not_equal(raw, NIL), raw)


def concatenated(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def typed(raw: pa.Array) -> records.Values:
    return records.Values(column_of(raw))


def packed(values: pa.Array) -> pa.Array:
    """Typed values as msgpack, with nulls kept."""
    raw = records.pack(values)
    return only_where(values.is_valid(), raw) if values.null_count else raw


def from_json(text: pa.Array, keeps_digits: bool = False) -> pa.Array:
    """Null where the text is null, is not JSON or is nested too deeply.

    With `keeps_digits`, numbers print as they were written. Such values are for JSON, never for a record.
    """
    return present_array(run(kernel.parse_json, *column_of(text), keeps_digits))


def rounded(raw: pa.Array) -> pa.Array:
    """With doubles in place of the numbers that kept their digits."""
    marked = flags_array(run(kernel.contains, *column_of(raw), DIGITS_MARK))
    return pc.coalesce(from_json(records.to_json(only_where(marked, raw))), raw) if marked.true_count else raw


def renamed(function: Callable[..., tuple[Buffer, Column]], raw: pa.Array, *settings: object) -> pa.Array:
    """By the kernel's `rekey` or `flatten`. Null where that fails."""
    flags, column = run(function, *column_of(raw), *settings)
    failed, result = flags_array(flags), present_array(column)
    return only_where(pc.invert(failed), result) if failed.true_count else result


def with_prefix(maps: pa.Array, prefix: str) -> pa.Array:
    return renamed(kernel.rekey, maps, prefix.encode(), b"", b"", 1) if prefix else maps


def arrays_of(items: pa.Array, owners: pa.Array, count: int) -> pa.Array:
    """`count` arrays, of the items that are not null. `owners`, in order, says which array each is in."""
    return _containers(items, owners, count, array_head)


def _containers(items: pa.Array, owners: pa.Array, count: int, head: Callable[[int], bytes]) -> pa.Array:
    tally = pc.value_counts(owners.filter(items.is_valid()))
    found = pc.index_in(pa.arange(0, count), tally.field("values"))
    sizes = tally.field("counts").take(found).fill_null(0)
    bodies = pc.binary_join(_lists(sizes, items.drop_null()), b"")
    return concatenated(per_distinct(sizes, head, pa.binary()), bodies)


def _lists(sizes: pa.Array, items: pa.Array) -> pa.Array:
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(sizes)])
    return pa.ListArray.from_arrays(offsets.cast(pa.int32()), items)


class Members:
    """What a column's arrays, or its maps, hold: all of it in one flat column, `values`."""

    def __init__(self, raw: pa.Array, of_maps: bool) -> None:
        self._raw = raw
        sizes, keys, values = run(kernel.members, *column_of(raw), of_maps)
        self.sizes = fixed_array(pa.int64(), sizes)
        self.keys = binary_array(keys) if of_maps else None
        self.values = binary_array(values)
        self.owners = pc.list_parent_indices(self.grouped(self.values))

    def grouped(self, flat: pa.Array) -> pa.Array:
        """A list for each container."""
        return _lists(self.sizes, flat)

    def replaced(self, values: pa.Array) -> pa.Array:
        """The column with these members in place of the old ones. A null member is removed."""
        if self.keys is None:
            rebuilt = arrays_of(values, self.owners, len(self._raw))
        else:
            rebuilt = _containers(concatenated(self.keys, values), self.owners, len(self._raw), map_head)
        return pc.if_else((is_array if self.keys is None else is_map)(self._raw), rebuilt, self._raw)


_HEAD_SIZES = dict.fromkeys(range(0xA0, 0xC0), 1) | {0xD9: 2, 0xDA: 3, 0xDB: 5, 0xC4: 2, 0xC5: 3, 0xC6: 5}


def string_bytes(raw: pa.Array) -> pa.Array:
    """The exact bytes of strings and binary values, valid UTF-8 or not. Null for any other value."""
    marks = pc.index_in(pc.binary_slice(raw, 0, 1), pa.array([bytes([mark]) for mark in _HEAD_SIZES]))
    heads = pa.array(_HEAD_SIZES.values()).take(marks)
    bodies = [
        only_where(pc.equal(heads, size), pc.binary_replace_slice(raw, 0, size, b""))
        for size in heads.drop_null().unique().to_pylist()
    ]
    return pc.coalesce(*bodies) if bodies else pa.nulls(len(raw), pa.binary())
