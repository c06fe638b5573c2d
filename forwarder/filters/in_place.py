"""What typecast, mask and hash share: each replaces values where they stand."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages, records
from forwarder.contract import Filter, Task
from forwarder.filters.casts import Convert, under
from forwarder.filters.failures import Failures
from forwarder.filters.nested import paths
from forwarder.filters.nested.values import NIL, not_nil
from forwarder.formats.arrays import only_where
from forwarder.pages import RECORD, Page


@dataclass
class Edit(ABC):
    """One entry of `columns`. Its conversions keep nulls, and give null where they fail."""

    name: str
    position: int

    def __post_init__(self) -> None:
        self.path = paths.parse_name(self.name, "columns", self.position, "name")

    @abstractmethod
    def bind(self, field: pa.Field) -> tuple[pa.Field, Convert]:
        """What becomes of a whole typed column."""

    @abstractmethod
    def nested(self, raw: pa.Array) -> pa.Array:
        """What becomes of msgpack values in a record or a json column."""

    def out_of_reach(self, raw: pa.Array) -> pa.Array:
        """What becomes of JSON text that has the path's key inside."""
        return raw

    def problem(self) -> str:
        return paths.NOT_JSON.format(self.path[0])


class InPlaceFilter(Filter):
    _edits: Sequence[Edit]
    _stops = False

    def bind(self, schema: pa.Schema) -> pa.Schema:
        self._on_records = pages.is_records(schema)
        self._steps: list[tuple[Edit, int, Convert | None]] = []
        fields = list(schema)
        for edit in () if self._on_records else self._edits:
            with under("columns", edit.position):
                for index in paths.columns_at(schema, edit.path, "name"):
                    convert = None
                    if edit.path[1:]:  # An earlier entry may have changed the column's type.
                        paths.columns_at(
                            pa.schema([fields[index].with_name(edit.path[0])]), edit.path, "name"
                        )
                    else:
                        fields[index], convert = edit.bind(fields[index])
                    self._steps.append((edit, index, convert))
        self._schema = pa.schema(fields)
        return self._schema

    def apply(self, page: Page, task: Task) -> Page:
        failures = Failures(page)
        edited = self._records(page, failures) if self._on_records else self._columns(page, failures)
        failures.reject(task, self._stops)
        return failures.without_failed(edited)

    def _records(self, page: Page, failures: Failures) -> Page:
        raw = page.column(RECORD)
        for edit in self._edits:
            raw = _update(edit, edit.path, failures, raw)
        return records.with_records(page, raw)

    def _columns(self, page: Page, failures: Failures) -> Page:
        columns = page.columns
        for edit, index, convert in self._steps:
            before = columns[index]
            if convert:
                columns[index], problem = convert(before), edit.problem()
            else:
                columns[index] = paths.edit_json(before, partial(_update, edit, edit.path[1:], failures))
                problem = paths.NOT_JSON.format(edit.path[0])
            if pages.is_json(page.schema.field(index)) and before.type == pa.string():
                before = only_where(pc.not_equal(before, "null"), before)
            failures.add_lost(before, columns[index], problem)
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)


def _update(edit: Edit, path: paths.Path, failures: Failures, raw: pa.Array) -> pa.Array:
    def change(found: pa.Array, rows: pa.Array) -> pa.Array:
        values = not_nil(found)
        changed = edit.nested(values)
        failures.add_lost(values, changed, edit.problem(), rows)
        return pc.fill_null(changed, NIL)

    hide = (lambda text, _: edit.out_of_reach(text)) if edit.path[1:] else None
    return paths.update(raw, paths.all_rows(raw), path, change, hide)
