"""What the built-in filters share: one body, which serves typed rows, records and `bind` alike."""

from abc import abstractmethod
from collections.abc import Callable

import pyarrow as pa

from forwarder.contract import Filter, Task
from forwarder.fields.access import empty_page
from forwarder.fields.failures import Failures
from forwarder.pages import Page


class FieldFilter(Filter):
    stops = False
    """Whether a row that fails is an error rather than a reject."""

    @abstractmethod
    def edit(self, page: Page, failures: Failures, task: Task) -> Page:
        """The page with all its rows, failed ones included. The schema may depend only on the page's."""

    def bind(self, schema: pa.Schema) -> pa.Schema:
        page = empty_page(schema)
        return self.edit(page, Failures(page), Task(0, 0, lambda rejected: None)).schema

    def apply(self, page: Page, task: Task) -> Page:
        return self._settled(page, task, self.edit)

    def apply_to(self, rows: pa.Array, page: Page, task: Task) -> Page | None:
        """Change only these of the records, where they stand. None if they must be taken out for that."""
        return None

    def _settled(self, page: Page, task: Task, edit: Callable[[Page, Failures, Task], Page]) -> Page:
        failures = Failures(page)
        edited = edit(page, failures, task)
        failures.reject(task, self.stops)
        return failures.without_failed(edited)
