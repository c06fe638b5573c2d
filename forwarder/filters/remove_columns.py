"""The `remove_columns` filter."""

from typing import Self

import pyarrow as pa
from pydantic import Field, model_validator

from forwarder import pages, records
from forwarder.config.options import Options
from forwarder.contract import Filter, Task
from forwarder.pages import Page


class RemoveColumnsOptions(Options):
    remove: list[str] | None = Field(None, description="The columns to remove.")
    keep: list[str] | None = Field(None, description="The columns to keep. They stay in the input's order.")
    accept_unmatched_columns: bool = Field(False, description="Allow names that match no column.")

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if (self.remove is None) == (self.keep is None):
            raise ValueError("give exactly one of 'remove' and 'keep'")
        return self


class RemoveColumnsFilter(Filter):
    options: RemoveColumnsOptions

    def bind(self, schema: pa.Schema) -> pa.Schema:
        self._keeps = self.options.keep is not None
        self._names = self.options.keep or self.options.remove or []
        self._on_records = pages.is_records(schema)
        if self._on_records:
            return schema
        if not self.options.accept_unmatched_columns:
            for position, name in enumerate(self._names):
                pages.column_index(schema, name, "keep" if self._keeps else "remove", position)
        self._kept = [i for i, name in enumerate(schema.names) if (name in self._names) == self._keeps]
        return pa.schema([schema.field(i) for i in self._kept])

    def apply(self, page: Page, task: Task) -> Page:
        if self._on_records:
            select = records.keep if self._keeps else records.drop
            return records.with_records(page, select(page.column(pages.RECORD), self._names))
        return page.select(self._kept)
