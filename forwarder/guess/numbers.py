"""Which text is a number, and by which marks."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from forwarder.pages import ColumnType

_WORDS = {"NaN", "Infinity", "-Infinity"}
_ANY_NUMBER = re.compile(r"[-+]?[.,]?[0-9][0-9.,'\u00a0\u202f]*(?:[eE][-+]?[0-9]+)?")


class Marks(NamedTuple):
    decimal: str = "."
    thousands: str | None = None


def looks_like_number(text: str) -> bool:
    return bool(_ANY_NUMBER.fullmatch(text))


def number_type(values: Sequence[str], marks: Marks) -> ColumnType | None:
    """long or double, if it holds every value without changing it. 007 and +8131234 are names."""
    pattern = _pattern(marks)
    numbers = [value for value in values if value not in _WORDS]
    if not numbers or not all(map(pattern.fullmatch, numbers)):
        return None
    if marks != Marks():
        plain = str.maketrans({marks.decimal: "."} | ({marks.thousands: ""} if marks.thousands else {}))
        numbers = [number.translate(plain) for number in numbers]
    if len(numbers) == len(values) and not re.search("[.eE]", "".join(numbers)):
        if any(len(number) > 7 and number[0] == "+" for number in numbers):
            return None
        fits = all(len(number) < 19 or -(2**63) <= Decimal(number) < 2**63 for number in numbers)
        return "long" if fits else None
    return "double" if all(map(fits_double, numbers)) else None


def fits_double(number: str) -> bool:
    """Whether a double keeps all the digits of this plain number."""
    if len(number) <= 15 and "e" not in number.lower():
        return True
    exact = Decimal(number)
    digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0")) or 1
    if number.lstrip("+-").isdigit():
        return float(number) == exact
    return Decimal(f"{float(number):.{digits}g}") == exact or Decimal(repr(float(number))) == exact


@cache
def _pattern(marks: Marks) -> re.Pattern[str]:
    point = re.escape(marks.decimal)
    grouped = rf"|[1-9]\d{{0,2}}(?:{re.escape(marks.thousands)}\d{{3}})+" if marks.thousands else ""
    whole = rf"(?:0|[1-9]\d*{grouped})"
    # 12E3 is more often a code than a number.
    exponent = r"[eE][-+]?\d{1,3}"
    return re.compile(rf"[-+]?(?:{whole}(?:[eE][-+]\d{{1,3}})?|{whole}?{point}\d+(?:{exponent})?)", re.ASCII)
