"""Typed pages as JSON text, through Polars."""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from forwarder.formats.text import to_text
from forwarder.formats.timestamps import TimestampFormatter
from forwarder.pages import Page, is_json


def json_lines(page: Page, timestamps: Sequence[TimestampFormatter | None]) -> memoryview:
    """One object a line. `timestamps` has a formatter at the position of each timestamp column."""
    names = page.schema.names
    columns = [_prepare(*column) for column in zip(page.schema, page.columns, timestamps, strict=True)]
    lines = io.BytesIO()
    if not columns:
        lines.write(b"{}\n" * page.num_rows)
    elif len(set(names)) == len(names) and not any(is_encoded for _, is_encoded in columns):
        pl.DataFrame({name: values for name, (values, _) in zip(names, columns, strict=True)}).write_ndjson(
            lines
        )
    else:
        # Polars can neither embed JSON text nor repeat a key, so the members are joined as text.
        members = pl.DataFrame({str(n): text for n, text in enumerate(_members(names, columns))})
        members.select(pl.concat_str(pl.lit("{"), pl.concat_str(pl.all(), separator=","))).write_csv(
            lines, include_header=False, quote_style="never", line_terminator="}\n"
        )
    return lines.getbuffer()


def _members(names: Sequence[str], columns: Sequence[tuple[pl.Series, bool]]) -> Iterator[pl.Series]:
    """`"name":value` for each column; neighbours that Polars can encode together come as one."""
    run: dict[str, pl.Series] = {}
    for name, (values, is_encoded) in zip(names, columns, strict=True):
        if run and (is_encoded or name in run):
            yield _encode_together(run)
            run = {}
        if is_encoded:
            yield f"{json.dumps(name, ensure_ascii=False)}:" + values.fill_null("null")
        else:
            run[name] = values
    if run:
        yield _encode_together(run)


def _encode_together(columns: dict[str, pl.Series]) -> pl.Series:
    objects = pl.DataFrame(columns).to_struct().struct.json_encode()
    return objects.str.strip_prefix("{").str.strip_suffix("}")


def _prepare(
    field: pa.Field, values: pa.Array, timestamps: TimestampFormatter | None
) -> tuple[pl.Series, bool]:
    """The column as Polars takes it, and whether it is JSON text already."""
    if timestamps is not None:
        return pl.Series(timestamps.format(values)), False
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if is_json(field) or pa.types.is_decimal(values.type):
        return pl.Series(to_text(values)), True
    if _is_binary(values.type):
        return pl.Series(values.cast(pa.binary())).bin.encode("base64"), False
    if _polars_encodes(values.type):
        return pl.Series(values), False
    texts = [
        json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":")) for value in values.to_pylist()
    ]
    return pl.Series(texts, dtype=pl.String), True


def _is_binary(type: pa.DataType) -> bool:
    return "binary" in str(type) and not type.num_fields


def _polars_encodes(type: pa.DataType) -> bool:
    if type.num_fields:
        return not pa.types.is_map(type) and all(
            _polars_encodes(type.field(position).type) for position in range(type.num_fields)
        )
    kinds = pa.types
    return bool(kinds.is_primitive(type) or kinds.is_string(type) or kinds.is_large_string(type))


def _plain(value: Any) -> Any:
    """A rare nested value, such as a map or a list of binary, as what `json.dumps` takes."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if value - value == 0 else None
        case bytes():
            return base64.b64encode(value).decode()
        case dict():
            return {key: _plain(member) for key, member in value.items()}
        case [tuple(), *_]:
            return {str(_plain(key)): _plain(member) for key, member in value}
        case list():
            return [_plain(element) for element in value]
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
