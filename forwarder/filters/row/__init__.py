"""The `row` filter: keeps the rows that meet a condition."""

from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import Any, Literal, Self, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator, model_validator

from forwarder import pages, records
from forwarder.config.options import Options
from forwarder.contract import Filter, Task
from forwarder.errors import nearest
from forwarder.filters.row.compare import column_test
from forwarder.filters.row.on_records import key_test
from forwarder.filters.row.syntax import (
    TEXT_OPERATORS,
    Comparison,
    Expression,
    Junction,
    Not,
    Untyped,
    parse_where,
)
from forwarder.pages import Page

Condition: TypeAlias = Callable[[Page], pa.Array]
"""Gives a boolean for each row, or null where that hangs on a key which the record lacks."""

_OPERATORS = {
    **{name: name for name in ("=", "<", "<=", ">", ">=", "IS NULL", *TEXT_OPERATORS)},
    "==": "=",
    "STARTSWITH": "START_WITH",
    "ENDSWITH": "END_WITH",
    "CONTAINS": "INCLUDE",
}
_NEGATED_OPERATORS = {"!=": "=", "<>": "=", "IS NOT NULL": "IS NULL"}


class ConditionOptions(Options):
    column: str = Field(description="The column to test.")
    operator: str = Field(
        "==",
        description="`==`, `!=`, `<`, `<=`, `>`, `>=`, `start_with` (`startsWith`), `end_with` (`endsWith`), "
        "`include` (`contains`), `regexp`, `IS NULL` or `IS NOT NULL`.",
    )
    argument: bool | int | float | str | None = Field(None, description="The value to compare with.")
    negated: bool = Field(False, alias="not", description="Turn the result round.")
    format: str | None = Field(None, description="The format of a timestamp argument, if not as in `where`.")
    timezone: str = Field("UTC", description="The zone of a timestamp argument that names none.")

    @field_validator("operator")
    @classmethod
    def _known(cls, given: str) -> str:
        names = [*_OPERATORS, *_NEGATED_OPERATORS]
        if given.upper() not in names:
            raise ValueError(f"'{given}' is not valid; {nearest(given.upper(), names)}")
        return given.upper()

    @model_validator(mode="after")
    def _has_argument(self) -> Self:
        if self.argument is None and "NULL" not in self.operator:
            raise ValueError(f"the operator {self.operator} needs an 'argument'")
        if isinstance(self.argument, float) and not Decimal(self.argument).is_finite():
            raise ValueError("'argument' must be a finite number")
        return self

    def expression(self, *option: str | int) -> Expression:
        given: Any = self.argument
        value = Decimal(str(given)) if type(given) in (int, float) else given
        operator = _NEGATED_OPERATORS.get(self.operator) or _OPERATORS[self.operator]
        comparison = Comparison(self.column, operator, Untyped(value, self.format, self.timezone), option)
        return Not(comparison) if self.negated != (self.operator in _NEGATED_OPERATORS) else comparison


class RowOptions(Options):
    where: str | None = Field(
        None, description="The condition, such as `status >= 500 AND path START_WITH '/api'`."
    )
    conditions: list[ConditionOptions] | None = Field(
        None, min_length=1, description="The older form of `where`: a list of comparisons."
    )
    condition: Literal["AND", "OR", "and", "or"] = Field("AND", description="How `conditions` are joined.")

    @model_validator(mode="after")
    def _one_syntax(self) -> Self:
        if (self.where is None) == (self.conditions is None):
            raise ValueError("give exactly one of 'where' and 'conditions'")
        return self


class RowFilter(Filter):
    options: RowOptions

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        if options.conditions is None:
            self._expression = parse_where(options.where or "")
        else:
            operands = [entry.expression("conditions", i) for i, entry in enumerate(options.conditions)]
            self._expression = Junction("OR" if options.condition.upper() == "OR" else "AND", operands)

    def bind(self, schema: pa.Schema) -> pa.Schema:
        self._condition = _compile(self._expression, schema)
        return schema

    def apply(self, page: Page, task: Task) -> Page:
        kept = self._condition(page)
        return page.filter(kept.fill_null(True)) if kept.false_count else page


def _compile(expression: Expression, schema: pa.Schema) -> Condition:
    if isinstance(expression, Not):
        operand = _compile(expression.operand, schema)
        return lambda page: pc.invert(operand(page))
    if isinstance(expression, Junction):
        operands = [_compile(operand, schema) for operand in expression.operands]
        join = pc.and_kleene if expression.word == "AND" else pc.or_kleene
        return lambda page: reduce(join, (operand(page) for operand in operands))
    if pages.is_records(schema):
        answer = key_test(expression)
        return lambda page: answer(records.lift(page.column(pages.RECORD), expression.column))
    index = pages.column_index(schema, expression.column, *expression.option)
    if expression.operator == "IS NULL":
        return lambda page: page.column(index).is_null()
    test = column_test(expression, schema.field(index))
    return lambda page: test(page.column(index)).fill_null(False)
