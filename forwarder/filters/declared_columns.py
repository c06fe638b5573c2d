"""A route's `columns`: typed pages out of schemaless records, for outputs that need a schema."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from forwarder import pages, records
from forwarder.contract import Task
from forwarder.errors import ConfigError
from forwarder.filters.casts import Reading, TypedName, under
from forwarder.filters.failures import Failures
from forwarder.pages import RECORD, Page


class DeclaredColumn(TypedName):
    name: str = Field(description="The record's key, and the column's name.")


class DeclaredColumns:
    """Config errors are placed under the option `columns`."""

    def __init__(self, columns: Sequence[DeclaredColumn]) -> None:
        self._readings: dict[str, Reading] = {}
        for position, column in enumerate(columns):
            with under("columns", position):
                if column.name in self._readings:
                    raise ConfigError(f"column '{column.name}' is declared twice", "name")
                self._readings[column.name] = Reading(column.type, column.format, column.timezone or "UTC")
        self.schema = pa.schema([pages.column(column.name, column.type, column.format) for column in columns])

    def convert(self, page: Page, task: Task) -> tuple[Page, Page]:
        """The typed page, and the records that its rows came from. The others are rejected."""
        failures = Failures(page)
        columns = []
        for name, reading in self._readings.items():
            values = records.lift(page.column(RECORD), name)
            columns.append(column := reading.of_values(values))
            if column.null_count:
                present = pc.greater(values.kinds, int(records.Kind.NIL))
                failures.add(pc.and_(present, column.is_null()), reading.problem(name))
        failures.reject(task)
        typed = pa.RecordBatch.from_arrays(columns, schema=self.schema)
        return failures.without_failed(typed), failures.without_failed(page)
