"""COPY's formats, encoded and decoded a column at a time."""

import array
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from forwarder.connectors.sql.catalog import Column, ResultColumn
from forwarder.connectors.sql.values import as_text, to_hex
from forwarder.conversions.arrays import per_distinct, text_bytes

_SLICE_ROWS = 8192  # The server parses one slice while the next is encoded.
_BINARY_HEADER, _BINARY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_INTEGERS = {"smallint": pa.int16(), "integer": pa.int32(), "bigint": pa.int64()}
_TEXT_TYPES = re.compile(r"(text|json|character( varying)?)(\(\d+\))?( collate .*)?")
_DAYS_TO_2000 = 10957  # PostgreSQL counts time from there.
_SURE_DAYS = range(-2_400_000, 100_000_000)  # Since 1970. Its timestamps run from 4713 BC to AD 294276.


def encode(columns: Sequence[Column], values: Sequence[pa.Array]) -> tuple[str, Iterator[bytes]]:
    """The format to name in COPY, and the rows. Binary costs the server half, but takes only exact types."""
    exact = list(map(_in_wire_type, columns, values))
    if any(column is None for column in exact):
        return "csv", _csv(values)
    return "binary", _binary(exact)


def framed(format: str, rows: Iterable[bytes]) -> Iterable[bytes]:
    return chain([_BINARY_HEADER], rows, [_BINARY_TRAILER]) if format == "binary" else rows


def is_sure(column: Column, values: pa.Array) -> bool:
    """Whether the values go in the binary format, and a server in UTF-8 can refuse none. They hold no NUL."""
    if column.domain or _in_wire_type(column, values) is None:
        return False
    if values.null_count == len(values):
        return True
    if pa.types.is_temporal(values.type):
        is_day = pa.types.is_date32(values.type)
        ends = pc.min_max(values.view(pa.int32() if is_day else pa.int64())).as_py().values()
        return all(end // (1 if is_day else 86400 * 10**6) in _SURE_DAYS for end in ends)
    if not pa.types.is_string(values.type):
        return True
    if column.kind == "json":
        return False
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    length = re.match(r"[a-z ]+\((\d+)\)", column.type)
    return not length or pc.max(pc.utf8_length(values)).as_py() <= int(length[1])


def _in_wire_type(column: Column, values: pa.Array) -> pa.Array | None:
    """The values in the column's type in the binary format, or None if the server must parse them."""
    type, declared = values.type, column.type.lower()
    if values.null_count == len(values):
        return values
    if declared == "boolean":  # The binary format would take any number.
        return values if type == pa.int8() and set(values.unique().to_pylist()) <= {0, 1, None} else None
    if pa.types.is_integer(type) and declared in _INTEGERS:
        try:
            return values.cast(_INTEGERS[declared])
        except pa.ArrowInvalid:
            return None
    if pa.types.is_timestamp(type) and declared.startswith("timestamp"):
        return pc.subtract(values.view(pa.int64()), _DAYS_TO_2000 * 86400 * 10**6)
    if pa.types.is_date32(type) and declared == "date":
        return pc.subtract(values.view(pa.int32()), pa.scalar(_DAYS_TO_2000, pa.int32()))
    if pa.types.is_string(type) and declared == "jsonb":
        return pc.binary_join_element_wise("\x01", values, "")  # The version of its format.
    if pa.types.is_string(type):
        return values if _TEXT_TYPES.fullmatch(declared) else None
    same = (type, declared) in ((pa.float64(), "double precision"), (pa.binary(), "bytea"))
    return values if same else None


def _big_endian(numbers: pa.Array) -> pa.Array:
    """Each number as bytes. What stands in place of a null is undefined."""
    width = numbers.type.byte_width
    swapped = array.array({1: "b", 2: "h", 4: "i", 8: "q"}[width])
    swapped.frombytes(numbers.buffers()[1].slice(numbers.offset * width, len(numbers) * width).to_pybytes())
    if sys.byteorder == "little":
        swapped.byteswap()
    return pa.Array.from_buffers(pa.binary(width), len(numbers), [None, pa.py_buffer(swapped)]).cast(
        pa.binary()
    )


def _binary(columns: Sequence[pa.Array]) -> Iterator[bytes]:
    """A row is its number of fields, and then each field's length (-1 for null) and bytes."""
    parts: list[pa.Array | bytes] = [len(columns).to_bytes(2)]
    for values in columns:
        fixed = pa.types.is_primitive(values.type)
        data = _big_endian(values) if fixed else values.view(pa.binary())
        if fixed and not values.null_count:
            parts += [values.type.byte_width.to_bytes(4), data]
            continue
        if fixed:
            data = pc.if_else(values.is_valid(), data, None)
        parts += [_big_endian(pc.binary_length(data).fill_null(-1)), data.fill_null(b"")]
    for start in range(0, len(columns[0]), _SLICE_ROWS):
        sliced = (part if isinstance(part, bytes) else part.slice(start, _SLICE_ROWS) for part in parts)
        yield text_bytes(pc.binary_join_element_wise(*sliced, b""))


def _csv(columns: Sequence[pa.Array]) -> Iterator[bytes]:
    # Arrow quotes every string and leaves a null empty, which is how COPY tells them apart.
    rows = pa.record_batch(list(map(_csv_values, columns)), names=[""] * len(columns))
    for start in range(0, rows.num_rows, _SLICE_ROWS):
        encoded = pa.BufferOutputStream()
        pyarrow.csv.write_csv(
            rows.slice(start, _SLICE_ROWS), encoded, pyarrow.csv.WriteOptions(include_header=False)
        )
        yield encoded.getvalue().to_pybytes()


def _csv_values(values: pa.Array) -> pa.Array:
    if pa.types.is_binary(values.type):
        return pc.binary_join_element_wise("\\x", to_hex(values), "")
    return as_text(values) if pa.types.is_decimal(values.type) else values


def literal_rows(columns: Sequence[pa.Array]) -> list[str]:
    """Each row as SQL's literals, with the text that COPY would send."""
    literals = []
    for values in map(_csv_values, columns):
        text = pc.replace_substring_regex(values.cast(pa.string()), r"[\\']", r"\0\0")
        literals.append(pc.binary_join_element_wise("E'", text, "'", "").fill_null("NULL"))
    return list(pc.binary_join_element_wise(*literals, ",").to_pylist())


def decode(data: bytearray, columns: Sequence[ResultColumn]) -> list[pa.Array]:
    """Whole rows of CSV in which every value but null is quoted, as `Connection.stream` gives them."""
    names = [str(index) for index in range(len(columns))]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [
        per_distinct(text, lambda digits: bytes.fromhex(digits[2:]), pa.binary())
        if column.kind == "binary"
        else text
        for column, text in zip(columns, (chunks.combine_chunks() for chunks in table.columns), strict=True)
    ]
