"""A filter with a `when`: it gets the rows that fit, and the others pass it by, all in their order."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.contract import Filter, Rejected, Task
from forwarder.engine.routing import Mask
from forwarder.errors import ConfigError
from forwarder.filters.base import FieldFilter
from forwarder.pages import INDEX, Page, is_records
from forwarder.records.editing import chosen, put_back

_ROW = pa.field("$row", pa.int64())
"""Goes through the filter with typed rows, which have nothing else by which to put them back."""


class Conditional(Filter):
    def __init__(self, inner: Filter, when: Mask) -> None:
        super().__init__(inner.options)
        self.keeps_state, self.joins_rows = inner.keeps_state, inner.joins_rows
        self._inner = inner
        self._when = when

    def bind(self, schema: pa.Schema) -> pa.Schema:
        if is_records(schema):
            return self._inner.bind(schema)
        bound = self._inner.bind(schema.append(_ROW))
        for field in schema.append(_ROW):
            if bound.names.count(field.name) != 1 or not bound.field(field.name).equals(
                field, check_metadata=True
            ):
                what = "removes or renames columns" if field == _ROW else f"changes the column '{field.name}'"
                raise ConfigError(f"the filter {what}, which it cannot do for only some rows", "when")
        self._schema = bound
        return bound.remove(bound.get_field_index(_ROW.name))

    def apply(self, page: Page, task: Task) -> Page:
        mask = self._when(page)
        if not is_records(page.schema):
            return self._apply_to_rows(page, mask, task)
        if not mask.true_count or not mask.false_count:
            return self._inner.apply(page, task) if mask.true_count else page
        result = self._inner.apply_to(mask, page, task) if isinstance(self._inner, FieldFilter) else None
        if result is not None:
            return result
        rows = chosen(page, mask)
        result = self._inner.apply(rows, task)
        if result.column(INDEX).equals(rows.column(INDEX)):  # Only the columns that it changed are copied.
            columns = [
                whole if _is_same(old, new) else put_back(whole, mask, new)
                for whole, old, new in zip(page.columns, rows.columns, result.columns, strict=True)
            ]
            return pa.RecordBatch.from_arrays(columns, schema=page.schema)
        both = pa.concat_batches([result, chosen(page, pc.invert(mask))])
        # A row that was held back from an earlier page comes first.
        return both.take(pc.sort_indices(pc.index_in(both.column(INDEX), page.column(INDEX)).fill_null(-1)))

    def due(self, state: Page, since: float) -> float | None:
        return self._inner.due(state, since)

    def flush(self, task: Task) -> Page | None:
        page = self._inner.flush(task)
        return page if page is None or is_records(page.schema) else page.drop_columns(_ROW.name)

    def _apply_to_rows(self, page: Page, mask: pa.Array, task: Task) -> Page:
        def reject(rejected: Rejected) -> None:
            rows = rejected.rows
            task.on_reject(rejected if rows is None else replace(rejected, rows=rows.drop_columns(_ROW.name)))

        page, inner = page.append_column(_ROW, pa.arange(0, page.num_rows)), replace(task, on_reject=reject)
        passing = page.filter(pc.invert(mask))
        columns = [
            passing.column(field.name)
            if field.name in page.schema.names
            else pa.nulls(len(passing), field.type)
            for field in self._schema
        ]
        parts = [self._inner.apply(page.filter(mask), inner)] if mask.true_count else []
        task.state = inner.state
        both = pa.concat_batches([*parts, pa.RecordBatch.from_arrays(columns, schema=self._schema)])
        return both.sort_by(_ROW.name).drop_columns(_ROW.name)


def _is_same(one: pa.Array, other: pa.Array) -> bool:
    return bool(one.offset == other.offset and one.buffers()[-1].address == other.buffers()[-1].address)
