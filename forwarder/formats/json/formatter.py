"""The jsonl formatter: one JSON object a line."""

from collections.abc import Callable
from typing import BinaryIO, Literal

import pyarrow as pa
from pydantic import AliasChoices, Field

from forwarder.config.options import Options
from forwarder.contract import Formatter, FormatWriter
from forwarder.errors import ConfigError
from forwarder.formats.timestamps import TimestampFormatter
from forwarder.pages import RECORD, Page, column_index, is_records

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
        for name in self.options.column_options:
            column_index(schema, name, "column_options", name)
        for field in schema:
            self._timestamps(field)

    def open(self, stream: BinaryIO, schema: pa.Schema) -> FormatWriter:
        # Each path imports its own library: a daemon that only sees records never loads Polars.
        crlf = self.options.newline == "CRLF"
        if is_records(schema):
            from forwarder.records import to_json_lines

            return _LineWriter(stream, lambda page: to_json_lines(page.column(RECORD)), crlf)

        from forwarder.formats.json.encoding import json_lines

        timestamps = [self._timestamps(field) for field in schema]
        return _LineWriter(stream, lambda page: json_lines(page, timestamps), crlf)

    def _timestamps(self, field: pa.Field) -> TimestampFormatter | None:
        if not pa.types.is_timestamp(field.type):
            return None
        own = self.options.column_options.get(field.name, TimestampOptions())
        return TimestampFormatter(
            own.format or self.options.default_timestamp_format, own.timezone or self.options.default_timezone
        )


class _LineWriter(FormatWriter):
    def __init__(self, stream: BinaryIO, encode: Callable[[Page], pa.Buffer], crlf: bool) -> None:
        self._stream = stream
        self._encode = encode
        self._crlf = crlf

    def write(self, page: Page) -> None:
        if page.num_rows:
            lines = self._encode(page)
            self._stream.write(bytes(lines).replace(b"\n", b"\r\n") if self._crlf else lines)
