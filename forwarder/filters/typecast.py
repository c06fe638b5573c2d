"""The `typecast` filter."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from forwarder import pages
from forwarder.errors import ConfigError
from forwarder.filters.casts import Cast, Convert, TimestampDefaults, TypedName, under
from forwarder.filters.in_place import Edit, InPlaceFilter
from forwarder.filters.nested.values import from_json, packed, typed


class CastOptions(TypedName):
    name: str = Field(description="A column, or a JSONPath such as `$.payload.id`.")


class TypecastOptions(TimestampDefaults):
    columns: list[CastOptions] = Field([], description="The columns to convert.")
    stop_on_invalid_record: bool = Field(False, description="Fail, rather than reject the row.")


@dataclass
class _Typecast(Edit):
    cast: Cast

    def bind(self, field: pa.Field) -> tuple[pa.Field, Convert]:
        source, target = pages.type_name(field), self.cast.type
        if source == target:
            return field, lambda values: values
        result = pages.column(field.name, target)
        if source == "json" and target != "string":
            return result, lambda text: self.cast.of_values(typed(from_json(text)))
        if (convert := self.cast.of_column(field.type)) is None:
            raise ConfigError(f"column '{field.name}' is {source}, which has no cast to {target}", "type")
        return result, convert

    def nested(self, raw: pa.Array) -> pa.Array:
        return packed(self.cast.of_values(typed(raw))) if self.cast.type != "json" else _parsed(raw)

    def problem(self) -> str:
        return self.cast.problem(self.name)


def _parsed(raw: pa.Array) -> pa.Array:
    text = typed(raw).strings
    return pc.if_else(text.is_valid(), from_json(text), raw)


class TypecastFilter(InPlaceFilter):
    options: TypecastOptions

    def __init__(self, options: TypecastOptions) -> None:
        super().__init__(options)
        self._stops = options.stop_on_invalid_record
        edits = []
        for position, column in enumerate(options.columns):
            with under("columns", position):
                cast = Cast(column.type, *options.time_settings(column.format, column.timezone))
            edits.append(_Typecast(column.name, position, cast))
        self._edits = edits
