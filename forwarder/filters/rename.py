"""The `rename` filter."""

import pyarrow as pa
from pydantic import Field

from forwarder import pages
from forwarder.config.options import Options
from forwarder.contract import Filter, Task
from forwarder.filters.rename_rules import RuleOptions, make_rule
from forwarder.pages import Page


class RenameOptions(Options):
    columns: dict[str, str] = Field({}, description="Old names and their new ones.")
    rules: list[RuleOptions] = Field([], description="Rules for all names, applied in order after `columns`.")


class RenameFilter(Filter):
    options: RenameOptions

    def __init__(self, options: RenameOptions) -> None:
        super().__init__(options)
        self._rules = [make_rule(rule, "rules", position) for position, rule in enumerate(options.rules)]

    def bind(self, schema: pa.Schema) -> pa.Schema:
        for name in self.options.columns:
            pages.column_index(schema, name, "columns", name)
        names = self._renamed(schema.names)
        self._schema = pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])
        return self._schema

    def apply(self, page: Page, task: Task) -> Page:
        return pa.RecordBatch.from_arrays(page.columns, schema=self._schema)

    def _renamed(self, names: list[str]) -> list[str]:
        names = [self.options.columns.get(name, name) for name in names]
        for rule in self._rules:
            names = rule(names)
        return names
