"""Small steps on Arrow arrays that the text formats share."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_SMALLEST_SLICE = 1024


def text_bytes(text: pa.Array) -> bytes:
    """All the values of a string array end to end, for searching them at once."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return b""
    ends = memoryview(offsets)[: 4 * (text.offset + len(text) + 1)].cast("i")
    return bytes(memoryview(data)[ends[text.offset] : ends[-1]])


def per_distinct(values: pa.Array, convert: Callable[[Any], Any], type: pa.DataType) -> pa.Array:
    """Apply a Python function once for each distinct value. Nulls stay null."""
    encoded = values.dictionary_encode()
    return pa.array([convert(value) for value in encoded.dictionary.to_pylist()], type).take(encoded.indices)


def only_where(mask: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with null wherever the mask is not true."""
    return pc.if_else(mask, values, pa.scalar(None, values.type))


def filled(values: pa.Array, default: object) -> pa.Array:
    """Each call of Arrow gives up the GIL, which on a busy daemon costs more than a page's work."""
    return values.fill_null(default) if values.null_count else values


def by_pattern(
    text: pa.Array,
    pattern: str,
    usual: Callable[[pa.Array], pa.Array],
    unusual: Callable[[pa.Array], pa.Array],
) -> pa.Array:
    """Convert the values that match the pattern in one way, and only the others in the slower way."""
    matches = pc.match_substring_regex(text, pattern)
    if not matches.false_count:
        return usual(text)
    others = pc.invert(matches).fill_null(False)
    return pc.replace_with_mask(usual(only_where(matches, text)), others, unusual(text.filter(others)))


def quickly_where_possible(
    text: pa.Array, quick: Callable[[pa.Array], pa.Array | None], careful: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """`quick` gives None if any value is unusual. Then only the slices with such values need `careful`."""
    if (whole := quick(text)) is not None:
        return whole
    size = max(len(text) // 8, _SMALLEST_SLICE)
    if len(text) <= size:
        return careful(text)
    slices = [text.slice(start, size) for start in range(0, len(text), size)]
    return pa.concat_arrays([careful(s) if (done := quick(s)) is None else done for s in slices])


def floor_divide(values: pa.Array, divisor: int) -> tuple[pa.Array, pa.Array]:
    """Quotients and remainders as Python's `divmod` gives them; Arrow's division rounds towards zero."""
    quotients = pc.divide(values, divisor)
    remainders = pc.subtract(values, pc.multiply(quotients, divisor))
    negative = pc.less(remainders, 0)
    if not negative.true_count:
        return quotients, remainders
    borrow = negative.cast(pa.int64())
    return pc.subtract(quotients, borrow), pc.add(remainders, pc.multiply(borrow, divisor))
