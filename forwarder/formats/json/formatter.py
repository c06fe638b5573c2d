"""The jsonl formatter: one JSON object a line."""

from collections.abc import Callable, Sequence
from typing import BinaryIO, Literal

import pyarrow as pa
from pydantic import AliasChoices, Field

from forwarder.config.options import Options
from forwarder.contract import Formatter, FormatWriter
from forwarder.errors import ConfigError
from forwarder.formats.text import are_middling
from forwarder.formats.timestamps import TimestampFormatter
from forwarder.pages import RECORD, Page, column_index, is_json, is_records, require_distinct_names
from forwarder.records import from_rows, to_json_lines
from protocol.native import IS_NATIVE, Buffer

ISO_8601 = "%Y-%m-%dT%H:%M:%S.%6N%:z"


class TimestampOptions(Options):
    format: str | None = Field(None, description="This column's timestamp format.")
    timezone: str | None = Field(None, description="This column's time zone.")


class JsonLinesOptions(Options):
    default_timestamp_format: str = Field(
        ISO_8601,
        validation_alias=AliasChoices("default_timestamp_format", "date_format"),
        description="The format of timestamps. `date_format` is another name for it.",
    )
    default_timezone: str = Field(
        "UTC",
        validation_alias=AliasChoices("default_timezone", "timezone"),
        description="The zone in which timestamps are written. `timezone` is another name for it.",
    )
    column_options: dict[str, TimestampOptions] = Field({}, description="Settings by column name.")
    newline: Literal["LF", "CRLF"] = Field("LF", description="What ends a line.")
    encoding: Literal["UTF-8", "utf-8"] = Field("UTF-8", description="JSON is always UTF-8.")


class JsonLinesFormatter(Formatter):
    options: JsonLinesOptions
    takes_records = True

    def check(self, schema: pa.Schema) -> None:
        if is_records(schema):
            if self.options.column_options:
                raise ConfigError("column_options needs the route to declare `columns`", "column_options")
            return
        require_distinct_names(schema, "a JSON object")
        for name in self.options.column_options:
            column_index(schema, name, "column_options", name)
        for field in schema:
            self._timestamps(field)

    def open(self, stream: BinaryIO, schema: pa.Schema) -> FormatWriter:
        crlf = self.options.newline == "CRLF"
        if is_records(schema):
            return _LineWriter(stream, lambda page: to_json_lines(page.column(RECORD)), crlf)
        timestamps = [self._timestamps(field) for field in schema]
        return _LineWriter(stream, lambda page: _typed_lines(page, timestamps), crlf)

    def _timestamps(self, field: pa.Field) -> TimestampFormatter | None:
        if not pa.types.is_timestamp(field.type):
            return None
        own = self.options.column_options.get(field.name, TimestampOptions())
        return TimestampFormatter(
            own.format or self.options.default_timestamp_format, own.timezone or self.options.default_timezone
        )


def _typed_lines(page: Page, timestamps: Sequence[TimestampFormatter | None]) -> Buffer:
    if IS_NATIVE and page.num_columns and all(map(_is_simple, page.schema, page.columns)):
        columns = [
            formatter.format(values) if formatter else values
            for formatter, values in zip(timestamps, page.columns, strict=True)
        ]
        return to_json_lines(from_rows(pa.record_batch(columns, names=page.schema.names)))

    from forwarder.formats.json.encoding import json_lines  # Polars is slow to import.

    return json_lines(page, timestamps)


def _is_simple(field: pa.Field, values: pa.Array) -> bool:
    """Whether the kernel, which is the faster, writes the column just as Polars does."""
    type, kinds = field.type, pa.types
    if kinds.is_float64(type):
        return are_middling(values)
    if kinds.is_string(type):
        return not is_json(field)
    return bool(kinds.is_integer(type) or kinds.is_boolean(type) or kinds.is_timestamp(type))


class _LineWriter(FormatWriter):
    def __init__(self, stream: BinaryIO, encode: Callable[[Page], Buffer], crlf: bool) -> None:
        self._stream = stream
        self._encode = encode
        self._crlf = crlf

    def write(self, page: Page) -> None:
        if page.num_rows:
            lines = self._encode(page)
            self._stream.write(bytes(lines).replace(b"\n", b"\r\n") if self._crlf else lines)
