"""The `rename` filter."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from forwarder import pages, records
from forwarder.config.options import Options
from forwarder.contract import Filter, Task
from forwarder.filters.nested.values import Members, typed
from forwarder.filters.rename_rules import RuleOptions, make_rule
from forwarder.pages import RECORD, Page


class RenameOptions(Options):
    columns: dict[str, str] = Field({}, description="Old names and their new ones.")
    rules: list[RuleOptions] = Field([], description="Rules for all names, applied in order after `columns`.")


class RenameFilter(Filter):
    options: RenameOptions

    def __init__(self, options: RenameOptions) -> None:
        super().__init__(options)
        self._rules = [make_rule(rule, "rules", position) for position, rule in enumerate(options.rules)]

    def bind(self, schema: pa.Schema) -> pa.Schema:
        self._on_records = pages.is_records(schema)
        if self._on_records:
            return schema
        for name in self.options.columns:
            pages.column_index(schema, name, "columns", name)
        names = self._renamed(schema.names)
        self._schema = pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])
        return self._schema

    def apply(self, page: Page, task: Task) -> Page:
        if not self._on_records:
            return pa.RecordBatch.from_arrays(page.columns, schema=self._schema)
        keys = records.keys(page.column(RECORD))
        names = [self._renamed([key])[0] for key in keys]
        if len(set(names)) == len(names):
            return _with_names(page, keys, names)
        return self._apply_by_shape(page, task)

    def _apply_by_shape(self, page: Page, task: Task) -> Page:
        """Where two keys could get one name, the outcome depends on which keys each record has."""
        members = Members(page.column(RECORD), of_maps=True)
        shapes: dict[tuple[str, ...], list[int]] = {}
        for row, keys in enumerate(members.grouped(typed(members.keys).text.fill_null("null")).to_pylist()):
            shapes.setdefault(tuple(dict.fromkeys(keys)), []).append(row)
        parts, order = [page.slice(0, 0)], []
        for shape, rows in shapes.items():
            names = self._renamed(list(shape))
            name, count = max(Counter(names).items(), key=lambda item: item[1], default=("", 0))
            if count > 1:
                task.reject_rows(page.take(rows), f"rename would give two keys the name '{name}'")
            else:
                parts.append(_with_names(page.take(rows), list(shape), names))
                order += rows
        return pa.concat_batches(parts).take(pc.sort_indices(pa.array(order, pa.int64())))

    def _renamed(self, names: list[str]) -> list[str]:
        names = [self.options.columns.get(name, name) for name in names]
        for rule in self._rules:
            names = rule(names)
        return names


def _with_names(page: Page, keys: list[str], names: list[str]) -> Page:
    changed = {key: name for key, name in zip(keys, names, strict=True) if key != name}
    return records.with_records(page, records.rename(page.column(RECORD), changed)) if changed else page
