"""A function of a column whose values come in runs, and again from page to page, as tags and times do."""

from array import array
from collections.abc import Callable

import pyarrow as pa

from forwarder import kernel
from forwarder.kernel.buffers import column_of, fixed_array, flags_array

_SHORTEST_RUN = 16
_MOST_KNOWN_SIZE, _ENTRY_SIZE = 2 << 20, 100


class Remembering:
    """It spares the function's many calls of Arrow, each of which hands the GIL to another thread.

    The function takes text or bytes, and must treat an empty value as it does null. Its `type` is booleans
    with no nulls, or timestamps. Threads may share it.
    """

    def __init__(self, function: Callable[[pa.Array], pa.Array], type: pa.DataType) -> None:
        self._function = function
        self._type = type
        self._known: dict[bytes, bytes | None] = {}
        self._known_size = 0

    def __call__(self, values: pa.Array) -> pa.Array:
        if not (runs := kernel.runs(*column_of(values), 1 + len(values) // _SHORTEST_RUN)):
            return self._function(values)
        known = self._known if self._known_size < _MOST_KNOWN_SIZE else self._forget()
        if new := list({value: None for value, _ in runs if value not in known}):
            known |= zip(new, self._results(pa.array(new, pa.binary()).view(values.type)), strict=True)
            self._known_size += sum(map(len, new)) + _ENTRY_SIZE * len(new)
        if self._type == pa.bool_():
            return flags_array(b"".join([(known[value] or b"\0") * count for value, count in runs]))
        data = b"".join([(known[value] or bytes(8)) * count for value, count in runs])
        valid = b"".join([(b"\1" if known[value] else b"\0") * count for value, count in runs])
        return fixed_array(self._type, data, flags_array(valid) if 0 in valid else None)

    def _results(self, values: pa.Array) -> list[bytes | None]:
        code = "b" if self._type == pa.bool_() else "q"
        numbers = self._function(values).cast(pa.int64()).to_pylist()
        return [None if number is None else array(code, [number]).tobytes() for number in numbers]

    def _forget(self) -> dict[bytes, bytes | None]:
        known: dict[bytes, bytes | None] = {}
        self._known, self._known_size = known, 0
        return known
