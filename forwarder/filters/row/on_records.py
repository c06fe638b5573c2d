"""One comparison of a record's key with a constant. The key's type may differ from record to record."""

import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages
from forwarder.filters.casts import Reading, under
from forwarder.filters.row.compare import column_test, epoch_seconds, text_test, time_test
from forwarder.filters.row.syntax import NUMBER, TEXT_OPERATORS, Comparison, Time, Untyped, as_text
from forwarder.formats.text import parse_text
from forwarder.records import Kind, Values

KeyTest: TypeAlias = Callable[[Values], pa.Array]


def key_test(comparison: Comparison) -> KeyTest:
    """Null where the key is absent. A value that cannot be compared counts as a null one, and fails."""
    test = _value_test(comparison)

    def answer(values: Values) -> pa.Array:
        result = test(values)
        if not result.null_count:
            return result
        return pc.if_else(pc.equal(values.kinds, int(Kind.ABSENT)), None, result.fill_null(False))

    return answer


def _value_test(comparison: Comparison) -> KeyTest:
    constant = comparison.constant
    if comparison.operator == "IS NULL":
        return lambda values: pc.if_else(pc.equal(values.kinds, int(Kind.NIL)), True, None)
    if isinstance(constant, Untyped):
        if comparison.operator in TEXT_OPERATORS:
            constant = as_text(constant.value)
        elif constant.format:
            constant = Time(as_text(constant.value), constant.format, constant.timezone)
        else:
            constant = constant.value
        comparison = replace(comparison, constant=constant)
    if isinstance(constant, str):
        return _text_test(comparison, constant)
    if isinstance(constant, Time):
        with under(*comparison.option):
            times = Reading("timestamp", constant.format, constant.timezone)
        test = time_test(comparison.operator, epoch_seconds(constant, comparison), pages.TIMESTAMP)
        return lambda values: test(times.of_values(values))
    if isinstance(constant, bool):
        booleans, test = Reading("boolean"), column_test(comparison, pages.column("", "boolean"))
        return lambda values: test(booleans.of_values(values))
    return _number_test(comparison, in_text=True)


def _text_test(comparison: Comparison, text: str) -> KeyTest:
    test = text_test(comparison, text)
    if comparison.operator in TEXT_OPERATORS or not re.fullmatch(NUMBER, text):
        return lambda values: test(values.text)
    numbers = _number_test(replace(comparison, constant=Decimal(text)), in_text=False)
    return lambda values: pc.coalesce(numbers(values), test(values.text))


def _number_test(comparison: Comparison, in_text: bool) -> KeyTest:
    longs = column_test(comparison, pages.column("", "long"))
    doubles = column_test(comparison, pages.column("", "double"))

    def test(values: Values) -> pa.Array:
        result = longs(values.integers)
        if result.null_count:
            result = pc.coalesce(result, doubles(values.floats))
        if result.null_count and in_text:
            text = values.text
            result = pc.coalesce(result, longs(parse_text(text, "long")), doubles(parse_text(text, "double")))
        return result

    return test
