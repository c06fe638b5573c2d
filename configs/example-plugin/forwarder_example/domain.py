"""The `domain` filter: adds the domain of an email address as a column."""

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from forwarder import ConfigError, Filter, Options, Page, Task, column, column_index, is_records


class DomainOptions(Options):
    source: str = Field(description="The column of email addresses.")
    name: str = Field("domain", description="The new column.")


class DomainFilter(Filter):
    options: DomainOptions

    def bind(self, schema: pa.Schema) -> pa.Schema:
        if is_records(schema):
            raise ConfigError("the domain filter needs typed columns", "type")
        self._source = column_index(schema, self.options.source, "source")
        if schema.field(self._source).type != pa.string():
            raise ConfigError(f"column '{self.options.source}' is not a string", "source")
        self._field = column(self.options.name, "string")
        return schema.append(self._field)

    def apply(self, page: Page, task: Task) -> Page:
        addresses = page.column(self._source)
        domains = pc.struct_field(pc.extract_regex(addresses, "@(?P<domain>[^@]+)$"), "domain")
        bad = pc.and_(addresses.is_valid(), domains.is_null())
        task.reject_rows(page.filter(bad), "the address has no domain")
        return page.append_column(self._field, domains).filter(pc.invert(bad))
