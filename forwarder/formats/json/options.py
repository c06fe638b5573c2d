"""The options of the json and jsonl parsers."""

from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, Field

from forwarder.config.options import Options
from forwarder.errors import ConfigError
from forwarder.formats.text import ColumnOptions
from forwarder.formats.timestamps import DEFAULT_PARSE_FORMAT, TimestampParser


class TimestampDefaults(Options):
    default_timezone: str = Field("UTC", description="The zone of timestamps that name none.")
    default_timestamp_format: str = Field(DEFAULT_PARSE_FORMAT, description="The format of timestamps.")
    default_date: str = Field("1970-01-01", description="Supplies the parts of a date that a format lacks.")

    def timestamp_parser(self, column: ColumnOptions, position: int) -> TimestampParser | None:
        if column.type != "timestamp":
            return None
        try:
            return TimestampParser(
                column.format or self.default_timestamp_format,
                column.timezone or self.default_timezone,
                column.date or self.default_date,
            )
        except ConfigError as error:
            raise ConfigError(error.message, "columns", position) from None


def _known_charset(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"unknown charset '{name}'") from None
    return name


class JsonColumn(ColumnOptions):
    element_at: str | None = Field(None, description="A JSON Pointer to the value. By default, the name.")


class JsonLinesParserOptions(TimestampDefaults):
    ignored = frozenset({"default_typecast", "column_options"})

    columns: list[JsonColumn] = Field(
        [],
        validation_alias=AliasChoices("columns", "schema"),
        description="The values to read. Without it, json gives one column, `record`, and jsonl guesses.",
    )
    root: str = Field("", description="A JSON Pointer to the record within each document.")
    allow_extra_columns: bool = Field(
        True, description="If false, a record with a key that no column reads is invalid."
    )
    invalid_string_escapes: Literal["PASSTHROUGH", "SKIP", "UNESCAPE"] = Field(
        "PASSTHROUGH", description="`\\a` is invalid JSON; SKIP removes it, and UNESCAPE makes it `a`."
    )
    stop_on_invalid_record: bool = Field(False, description="Fail the job instead of rejecting a record.")
    charset: Annotated[str, AfterValidator(_known_charset)] = Field("UTF-8", description="The text encoding.")
    newline: Literal["CRLF", "LF", "CR"] = Field("CRLF", description="Has no effect: all three are read.")


class JsonParserOptions(JsonLinesParserOptions):
    flatten_json_array: bool = Field(False, description="Each element of an array is a record.")
