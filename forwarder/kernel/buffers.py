"""Arrow arrays to and from the kernel's plain buffers, without copying."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import pyarrow as pa

from forwarder import kernel
from forwarder.errors import DataError
from forwarder.kernel.codes import Buffer, Column

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def run(
    function: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Result:
    """Call the kernel, whose complaints are always about the rows."""
    try:
        return function(*args, **kwargs)
    except (ValueError, OverflowError) as error:
        raise DataError(str(error)) from None


def _bytes(buffer: pa.Buffer | None) -> Buffer:
    return memoryview(buffer).cast("B") if buffer else b""


def fixed_data(values: pa.Array) -> Buffer:
    width = values.type.byte_width
    return _bytes(values.buffers()[1])[values.offset * width : (values.offset + len(values)) * width]


def column_of(values: pa.Array) -> Column:
    """The slots of a binary or string array, with nulls empty."""
    if not len(values):
        return bytes(4), b""
    if values.type not in (pa.binary(), pa.string()):
        values = values.cast(pa.binary())
    valid, offsets, data = values.buffers()
    column = _bytes(offsets)[4 * values.offset : 4 * (values.offset + len(values) + 1)], _bytes(data)
    if values.null_count and _bits(kernel.filled(*column)) & ~(
        _bits(_bytes(valid)[values.offset // 8 :][: len(values) // 8 + 2]) >> values.offset % 8
    ):
        return column_of(values.fill_null(pa.scalar("", values.type)))
    return column


def _bits(data: Buffer) -> int:
    return int.from_bytes(data, "little")


def valid_bytes(values: pa.Array) -> Buffer:
    """A byte for each value, 0 for null; empty if none is."""
    return fixed_data(values.is_valid().cast(pa.uint8())) if values.null_count else b""


def selection(rows: pa.Array | None) -> Buffer:
    """From booleans with no nulls."""
    return b"" if rows is None else _bytes((pa.concat_arrays([rows]) if rows.offset else rows).buffers()[1])


def _validity(valid: pa.Array | None) -> pa.Buffer | None:
    """`valid` is fresh from a compute function: it has no nulls and no offset."""
    return None if valid is None else valid.buffers()[1]


def fixed_array(type: pa.DataType, data: Buffer, valid: pa.Array | None = None) -> pa.Array:
    return pa.Array.from_buffers(type, len(data) // type.byte_width, [_validity(valid), pa.py_buffer(data)])


def binary_array(column: Column, valid: pa.Array | None = None) -> pa.Array:
    return _array(pa.binary(), column, valid)


def string_array(column: Column, valid: pa.Array | None = None) -> pa.Array:
    return _array(pa.string(), column, valid)


def _array(type: pa.DataType, column: Column, valid: pa.Array | None) -> pa.Array:
    return pa.Array.from_buffers(
        type, len(column[0]) // 4 - 1, [_validity(valid), *map(pa.py_buffer, column)]
    )


def flags_array(codes: Buffer, low: int = 1, high: int = 255) -> pa.Array:
    """Booleans from a byte a row: whether it is from `low` to `high`."""
    return _booleans(len(codes), kernel.between(codes, low, high))


def _booleans(count: int, bits: Buffer) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), count, [None, pa.py_buffer(bits)], 0)


def present_array(column: Column) -> pa.Array:
    """Binary, with null for an empty slot."""
    filled = _booleans(len(column[0]) // 4 - 1, kernel.filled(*column))
    return binary_array(column, filled if filled.false_count else None)
