"""The `row` filter: keeps the rows that meet a condition."""

import time
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator, model_validator

from forwarder.config.options import Options
from forwarder.contract import Filter, Task
from forwarder.conversions.arrays import filled
from forwarder.errors import ConfigError, nearest
from forwarder.fields.access import empty_page
from forwarder.fields.expressions import literals, tree
from forwarder.fields.expressions.literals import Regex, Untyped
from forwarder.fields.expressions.logic import answer, searched_text, truth
from forwarder.fields.expressions.registry import Context, function
from forwarder.fields.expressions.syntax import EVENT_WORDS, TEXT_OPERATORS, Parser
from forwarder.fields.expressions.tree import Call, Node, Place
from forwarder.fields.failures import Failures
from forwarder.fields.paths import Name
from forwarder.fields.values import Values
from forwarder.filters.java_regex import ValueRegex
from forwarder.pages import Page
from forwarder.records.editing import chosen

_OPERATORS = {
    **{name: name for name in ("=", "<", "<=", ">", ">=", "IS NULL", *TEXT_OPERATORS)},
    "==": "=",
    "STARTSWITH": "START_WITH",
    "ENDSWITH": "END_WITH",
    "CONTAINS": "INCLUDE",
}
_NEGATED_OPERATORS = {"!=": "=", "<>": "=", "IS NOT NULL": "IS NULL"}


class ConditionOptions(Options):
    column: str = Field(description="The column to test, or a JSONPath.")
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

    def expression(self, *option: str | int) -> Node:
        given: Any = self.argument
        value = Decimal(str(given)) if type(given) in (int, float) else given
        operator = _NEGATED_OPERATORS.get(self.operator) or _OPERATORS[self.operator]
        place = Place(option)
        arguments: list[Node] = [tree.Field(Name.parse(self.column, *option), place)]
        if operator != "IS NULL":
            arguments.append(literals.Literal(Untyped(value, self.format, self.timezone)))
        test = Call("JAVA REGEXP" if operator == "REGEXP" else operator, tuple(arguments), place)
        return (
            Call("OPPOSITE", (test,), place)
            if self.negated != (self.operator in _NEGATED_OPERATORS)
            else test
        )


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


_java_regex = lru_cache(512)(ValueRegex)


@function("JAVA REGEXP")
def _java_search(text: Values, pattern: str) -> Values:
    return answer(_java_regex(pattern).search(searched_text(text)), text)


def _check_pattern(pattern: Node, place: Place) -> None:
    """With no schema, so that an offline check finds what Java has and we lack."""
    value = pattern.value if isinstance(pattern, literals.Literal) else None
    try:
        if isinstance(text := value.value if isinstance(value, Untyped) else value, str):
            _java_regex(text)
    except ConfigError as error:
        raise place.error(error.message) from None


class _Where(Parser):
    """Embulk's dialect: a quoted pattern is Java's, NOT unknown is unknown, and more words are columns."""

    escapes = Parser.escapes + "bf"
    positions = "line {}, character {}"
    heading = "syntax error in 'where'"

    def call(self, function: str, *arguments: Node, place: Place) -> Node:
        last = arguments[-1]
        if function == "REGEXP" and not (
            isinstance(last, literals.Literal) and isinstance(last.value, Regex)
        ):
            function = "JAVA REGEXP"
        return Call("OPPOSITE" if function == "NOT" else function, arguments, place)

    def word(self, word: str, place: Place) -> Node:
        return super().word(word, place) if word in EVENT_WORDS else self.field(word, place)


class RowFilter(Filter):
    options: RowOptions

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        if options.conditions is None:
            operands, place = (
                [_Where(options.where or "", ("where",)).whole(is_condition=True)],
                Place(("where",)),
            )
        else:
            operands = [entry.expression("conditions", i) for i, entry in enumerate(options.conditions)]
            place = Place(("conditions",))
        self._tree = Call(options.condition.upper(), tuple(operands), place)
        for node in tree.nodes(self._tree):
            if isinstance(node, Call) and node.function == "JAVA REGEXP":
                _check_pattern(node.arguments[-1], node.place)

    def bind(self, schema: pa.Schema) -> pa.Schema:
        tree.evaluate([self._tree], empty_page(schema), Context())
        return schema

    def apply(self, page: Page, task: Task) -> Page:
        kept = truth(tree.evaluate([self._tree], page, context := Context(now=task.now or time.time()))[0])
        failures = Failures(page)
        for rows, reason in context.failed:
            failures.add(rows, reason)
            kept = pc.if_else(rows, False, kept)
        failures.reject(task)
        return chosen(page, filled(kept, True)) if kept.false_count else page
