"""One comparison of a column with a constant, as a function of whole columns."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages
from forwarder.errors import ConfigError
from forwarder.filters.casts import TICKS_A_SECOND
from forwarder.filters.java_regex import ValueRegex
from forwarder.filters.row.syntax import NUMBER, TEXT_OPERATORS, Comparison, Constant, Time, Untyped, as_text
from forwarder.formats.timestamps import TimestampParser

Test: TypeAlias = Callable[[pa.Array], pa.Array]
"""Gives a boolean for each value, or null where the value is null."""

_ORDERINGS = {
    "=": (pc.equal, operator.eq),
    "<": (pc.less, operator.lt),
    "<=": (pc.less_equal, operator.le),
    ">": (pc.greater, operator.gt),
    ">=": (pc.greater_equal, operator.ge),
}
_SEARCHES = {"START_WITH": pc.starts_with, "END_WITH": pc.ends_with, "INCLUDE": pc.match_substring}
_STANDARD_TIME = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d?):(\d\d?)(\.\d+)?)? *(Z|[-+][\d:]+|[A-Za-z][\w/+-]*)?",
    re.ASCII,
)


def column_test(comparison: Comparison, field: pa.Field) -> Test:
    """The test for a column of this type; a ConfigError if the constant cannot be compared with it."""
    type, constant, sign = field.type, comparison.constant, comparison.operator
    if pa.types.is_dictionary(type):
        test = column_test(comparison, field.with_type(type.value_type))
        return lambda values: test(values.dictionary_decode())
    if pa.types.is_null(type):
        return lambda values: values.cast(pa.bool_())
    is_time = pa.types.is_timestamp(type) or pa.types.is_date(type)
    is_text = type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if isinstance(constant, Untyped):
        constant = _typed(constant, type, is_time, is_text)
    if is_text and isinstance(constant, str):
        return text_test(comparison, constant)
    if sign not in TEXT_OPERATORS:
        if is_time and isinstance(constant, Time | Decimal | str):
            time = constant if isinstance(constant, Time) else Time(constant)
            return time_test(sign, epoch_seconds(time, comparison), type)
        if pa.types.is_boolean(type) and isinstance(constant, bool):
            return _ordering(sign, pa.scalar(constant))
        if pa.types.is_floating(type) and isinstance(constant, Decimal):
            return _ordering(sign, pa.scalar(float(constant), type))
        if (pa.types.is_integer(type) or pa.types.is_decimal(type)) and isinstance(constant, Decimal):
            return _exact_test(sign, Fraction(constant), type)
    raise _mismatch(comparison, field, constant)


def text_test(comparison: Comparison, text: str) -> Test:
    if comparison.operator == "REGEXP":
        return ValueRegex(text, *comparison.option).search
    if search := _SEARCHES.get(comparison.operator):
        return lambda values: search(values, text)
    return _ordering(comparison.operator, pa.scalar(text))


def time_test(sign: str, seconds: Fraction, type: pa.DataType) -> Test:
    if type == pa.date32():
        ticks, storage = seconds / 86400, pa.int32()
    else:
        ticks, storage = seconds * TICKS_A_SECOND[getattr(type, "unit", "ms")], pa.int64()
    test = _exact_test(sign, ticks, storage)
    return lambda values: test(values.cast(storage))


def epoch_seconds(time: Time, comparison: Comparison) -> Fraction:
    if isinstance(time.value, Decimal):
        return Fraction(time.value)
    text, format, fraction = time.value, time.format, Fraction(0)
    if format is None and (match := _STANDARD_TIME.fullmatch(text.strip())):
        # The fraction is added apart, since the parser stops at microseconds.
        text = "{}-{}-{} {}:{}:{} ".format(*match.groups("0")) + (match[8] or "Z")
        format, fraction = "%Y-%m-%d %H:%M:%S %z", Fraction(match[7] or 0)
    if format is not None:
        try:
            parsed = TimestampParser(format, time.timezone).parse(pa.array([text]))[0]
        except ConfigError as error:
            raise ConfigError(error.message, *comparison.option) from None
        if parsed.is_valid:
            return Fraction(parsed.value, 10**6) + fraction
    wanted = time.format or "%Y-%m-%d[ %H:%M:%S[.%N]][ %z]"
    raise ConfigError(f"'{time.value}' is not a timestamp of the form {wanted}", *comparison.option)


def _ordering(sign: str, constant: pa.Scalar) -> Test:
    return lambda values: _ORDERINGS[sign][0](values, constant)


def _exact_test(sign: str, constant: Fraction, type: pa.DataType) -> Test:
    """Compare whole numbers or decimals with a constant of any size, with no rounding."""
    if is_decimal := pa.types.is_decimal(type):
        constant *= Fraction(10) ** type.scale
        highest = 10**type.precision - 1
        lowest = -highest
    else:
        lowest = -(2 ** (type.bit_width - 1)) if pa.types.is_signed_integer(type) else 0
        highest = lowest + 2**type.bit_width - 1
    if not lowest <= constant <= highest or (sign == "=" and constant.denominator != 1):
        answer = _ORDERINGS[sign][1](lowest, constant)  # The same for every value of the type.
        return lambda values: pc.if_else(values.is_valid(), answer, None)
    bound = math.ceil(constant) if sign in ("<", ">=") else math.floor(constant)
    return _ordering(sign, pa.scalar(Decimal(f"{bound}e{-type.scale}") if is_decimal else bound, type))


def _typed(argument: Untyped, type: pa.DataType, is_time: bool, is_text: bool) -> Constant:
    value = argument.value
    if is_text:
        return as_text(value)
    if is_time and not isinstance(value, bool):
        return Time(str(value), argument.format, argument.timezone)
    if isinstance(value, str) and pa.types.is_boolean(type):
        return {"true": True, "false": False}.get(value.lower(), value)
    return Decimal(value) if isinstance(value, str) and re.fullmatch(NUMBER, value) else value


def _mismatch(comparison: Comparison, field: pa.Field, constant: Constant | None) -> ConfigError:
    kinds = {bool: "a boolean", Decimal: "a number", str: "text", Time: "a timestamp"}
    problem = (
        f"{comparison.operator} needs text"
        if comparison.operator in TEXT_OPERATORS
        else f"it cannot be compared with {kinds[type(constant)]}"
    )
    return ConfigError(f"column '{field.name}' is {pages.type_name(field)}: {problem}", *comparison.option)
