"""The `column` filter: selects, reorders, copies, drops and adds columns, and keys inside JSON."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages, records
from forwarder.config.options import note
from forwarder.contract import Filter, Task
from forwarder.errors import ConfigError, nearest
from forwarder.filters.column.entries import ColumnFilterOptions, Entry, plan
from forwarder.filters.column.reshape import Reshape
from forwarder.filters.failures import Failures
from forwarder.filters.nested import paths
from forwarder.pages import RECORD, Page


class _Column(NamedTuple):
    field: pa.Field
    source: int | None
    default: pa.Scalar | None = None

    def values(self, columns: list[pa.Array], count: int) -> pa.Array:
        if self.source is None:
            return pa.repeat(self.default, count)
        return (
            columns[self.source] if self.default is None else pc.coalesce(columns[self.source], self.default)
        )


class ColumnFilter(Filter):
    options: ColumnFilterOptions

    def __init__(self, options: ColumnFilterOptions) -> None:
        super().__init__(options)
        self._root = plan(options)

    def bind(self, schema: pa.Schema) -> pa.Schema:
        root = self._root
        self._on_records = Reshape(root) if pages.is_records(schema) else None
        if self._on_records:
            return schema
        self._inner = [
            (index, Reshape(level))
            for step, level in root.inner.items()
            for index in paths.columns_at(schema, (step, paths.Wildcard.MEMBERS), *level.option, "name")
        ]
        for step, option in root.dropped.items():
            if not isinstance(step, str):
                paths.columns_at(schema, (step,), *option, "name")
            elif step not in schema.names:  # Embulk's files may rely on this being allowed.
                note(f"drop_columns: there is no column '{step}'; {nearest(step, schema.names)}")
        self._kept = [_column(entry, schema) for entry in root.kept.values()] or [
            _Column(field, index) for index, field in enumerate(schema) if field.name not in root.dropped
        ]
        self._added = [_column(entry, schema) for entry in root.added]
        self._schema = pa.schema([column.field for column in self._kept + self._added])
        return self._schema

    def apply(self, page: Page, task: Task) -> Page:
        if self._on_records:
            return records.with_records(page, self._on_records(page.column(RECORD)))
        failures = Failures(page)
        given, edited = page.columns, page.columns
        for index, reshape in self._inner:
            edited[index] = paths.edit_json(given[index], reshape)
            failures.add_lost(given[index], edited[index], paths.NOT_JSON.format(page.schema.names[index]))
        columns = [column.values(edited, page.num_rows) for column in self._kept]
        columns += [column.values(given, page.num_rows) for column in self._added]
        failures.reject(task)
        return failures.without_failed(pa.RecordBatch.from_arrays(columns, schema=self._schema))


def _column(entry: Entry, schema: pa.Schema) -> _Column:
    name, given = str(entry.step), entry.options
    type, copies = (given.type, given.src is not None) if given else (None, False)
    if entry.source is None or (entry.has_default and not copies and name not in schema.names):
        if type is None:
            raise ConfigError(f"the new column '{name}' needs a 'type'", *entry.option)
        field = pages.column(name, type)
        return _Column(field, None, entry.default_for(field))
    index = paths.columns_at(schema, (entry.source,), *entry.option, "src" if copies else "name")[0]
    field = schema.field(index).with_name(name)
    if type not in (None, pages.type_name(field)):
        note(f"column '{name}' stays {pages.type_name(field)}; the typecast filter can make it {type}")
    return _Column(field, index, entry.default_for(field) if entry.has_default else None)
