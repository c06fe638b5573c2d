"""The `expand_json` filter."""

from typing import ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from forwarder import pages, records
from forwarder.contract import Filter, Task
from forwarder.errors import ConfigError
from forwarder.filters.casts import Reading, TimestampDefaults, TypedName, is_text, plain_type, under
from forwarder.filters.failures import Failures
from forwarder.filters.nested import paths
from forwarder.filters.nested.values import from_json, not_nil, packed, typed
from forwarder.formats.arrays import only_where
from forwarder.pages import RECORD, Page


class ExpandedColumnOptions(TypedName):
    name: str = Field(description="The new column's name and, after `root`, the JSONPath of its value.")


class ExpandJsonOptions(TimestampDefaults):
    ignored: ClassVar[frozenset[str]] = frozenset({"cache_provider"})

    json_column_name: str = Field(description="The json or string column to expand.")
    expanded_columns: list[ExpandedColumnOptions] = Field(min_length=1, description="The new columns.")
    root: str = Field("$.", description="Put before each name to make its JSONPath.")
    keep_expanding_json_column: bool = Field(False, description="Keep the source column.")
    stop_on_invalid_record: bool = Field(False, description="Fail, rather than reject the row.")


class _Expansion(NamedTuple):
    name: str
    path: paths.Path
    reading: Reading

    def convert(self, found: pa.Array, failures: Failures) -> pa.Array:
        column = self.reading.of_values(typed(found))
        failures.add_lost(not_nil(found), column, self.reading.problem(self.name))
        return column


class ExpandJsonFilter(Filter):
    options: ExpandJsonOptions

    def __init__(self, options: ExpandJsonOptions) -> None:
        super().__init__(options)
        self._source = options.json_column_name
        self._expansions = []
        for position, column in enumerate(options.expanded_columns):
            with under("expanded_columns", position):
                path = paths.parse_path(options.root + column.name, "name")
                settings = options.time_settings(column.format, column.timezone)
                self._expansions.append(
                    _Expansion(column.name, path, Reading(column.type, *settings, "truncate"))
                )

    def bind(self, schema: pa.Schema) -> pa.Schema:
        keeps = self.options.keep_expanding_json_column
        self._on_records = pages.is_records(schema)
        if self._on_records:
            self._check_names([self._source] * keeps)
            return schema
        self._index = pages.column_index(schema, self._source, "json_column_name")
        fields = list(schema)
        if not is_text(plain_type(fields[self._index].type)):
            found = pages.type_name(fields[self._index])
            raise ConfigError(f"column '{self._source}' is {found}, not json or string", "json_column_name")
        self._place = slice(self._index + keeps, self._index + 1)
        self._check_names(schema.names[: self._place.start] + schema.names[self._place.stop :])
        fields[self._place] = [pages.column(new.name, new.reading.type) for new in self._expansions]
        self._schema = pa.schema(fields)
        return self._schema

    def _check_names(self, taken: list[str]) -> None:
        for position, new in enumerate(self._expansions):
            if new.name in taken:
                raise ConfigError(
                    f"there is already a column '{new.name}'", "expanded_columns", position, "name"
                )
            taken.append(new.name)

    def apply(self, page: Page, task: Task) -> Page:
        failures = Failures(page)
        expanded = self._records(page, failures) if self._on_records else self._columns(page, failures)
        failures.reject(task, self.options.stop_on_invalid_record)
        return failures.without_failed(expanded)

    def _parse(self, text: pa.Array, failures: Failures) -> pa.Array:
        text = only_where(pc.not_equal(text, ""), text)
        documents = from_json(text)
        failures.add_lost(text, documents, paths.NOT_JSON.format(self._source))
        return documents

    def _columns(self, page: Page, failures: Failures) -> Page:
        columns = page.columns
        documents = self._parse(columns[self._index].cast(pa.string()), failures)
        columns[self._place] = [
            new.convert(paths.read(documents, new.path), failures) for new in self._expansions
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _records(self, page: Page, failures: Failures) -> Page:
        raw = page.column(RECORD)
        source = records.lift(raw, self._source)
        documents = pc.if_else(source.strings.is_valid(), self._parse(source.strings, failures), source.raw)
        if not self.options.keep_expanding_json_column:
            raw = records.drop(raw, [self._source])
        for new in self._expansions:
            found = paths.read(documents, new.path)
            taken = pc.and_(found.is_valid(), records.lift_raw(raw, new.name).is_valid())
            failures.add(taken, f"the record already has a key '{new.name}'")
            if new.reading.type != "json":
                found = pc.coalesce(packed(new.convert(found, failures)), found)
            raw = records.put(raw, new.name, found)
        return records.with_records(page, raw)
