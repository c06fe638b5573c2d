"""Text to timestamps. ISO 8601 goes through Arrow's cast, and all else through one regular expression."""

import calendar
import re
from collections.abc import Callable
from datetime import date, tzinfo
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import kernel
from forwarder.conversions.arrays import (
    by_pattern,
    floor_divide,
    only_where,
    per_distinct,
    quickly_where_possible,
)
from forwarder.conversions.timestamps import zones
from forwarder.conversions.timestamps.directives import (
    MONTHS,
    THIS_CENTURY,
    WEEKDAYS,
    Directive,
    Token,
    tokenize,
)
from forwarder.conversions.timestamps.formatter import part_of_date
from forwarder.conversions.timestamps.zones import DAY, DAYS_IN_400_YEARS, EPOCH
from forwarder.errors import ConfigError
from forwarder.kernel.buffers import column_of
from forwarder.pages import TIMESTAMP

_MICROS = 1_000_000
_FIRST_SECOND, _LAST_SECOND = -62135596800 - DAY, 253402300799 + DAY  # the years 1 to 9999, in any zone
_SAME_FIELD = {"e": "d", "k": "H", "l": "I", "P": "p", "B": "b", "L": "N", "Z": "z", "A": "a"}
_DIGITS = dict.fromkeys("CymdHIMSUWVg", 2) | {"j": 3, "u": 1, "w": 1}
_NUMERIC = {*_DIGITS, *"YGNsQ"}
_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(MONTHS, 1)}
_WEEKDAY_NUMBERS = {name[:3].lower(): number for number, name in enumerate(WEEKDAYS, 1)}
_PATTERNS = {
    # Embulk takes any number of digits for a year, and so reads 1/2/26 as the year 26.
    "Y": r"\d{4}",
    "G": r"\d{4}",
    "b": "|".join([*MONTHS, "Sept", *_MONTH_NUMBERS]),
    "p": r"[ap]m|[ap]\.m\.",
    "z": r"(?:gmt|utc?)?[-+]\d\d?(?::?\d\d){0,2}|[a-z]+(?:/[-+\w]+)*",
    "s": r"-?\d{1,12}\b",
    "Q": r"-?\d{1,15}\b",
    "a": "|".join([*WEEKDAYS, *_WEEKDAY_NUMBERS]),
}
# Embulk ignores any text after a format's end. This is the text that can go with nothing lost.
_ZEROS_AFTER = {"S": r"(?:\.0+)?", "M": r"(?::00(?:\.0+)?)?", "d": r"(?:[ T]0?0:00(?::00(?:\.0+)?)?)?"}

_ISO_FORMAT = re.compile(r"%Y-%m-%d(?:([ T])%H:%M(:%S(\.%N)?)?(?:( ?)(%z|Z| UTC))?)?")
_ISO_DATE = (
    r"(?:[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    r"|[1-9]\d(?:0[48]|[2468][048]|[13579][26])-02-29)"
)


class TimestampParser:
    def __init__(
        self, format: str, timezone: str = "UTC", default_date: str = "1970-01-01", exact: bool = False
    ) -> None:
        """With `exact`, a leap second, digits finer than a microsecond and an ambiguous zone do not parse."""
        self.format = format
        self._exact = exact
        tokens = tokenize(format)
        letters = {_field(token) for token in tokens if isinstance(token, Directive)}
        self.has_time = not letters.isdisjoint("HIMSNpzsQ")
        if letters.isdisjoint("djVUWsQ") and not letters.isdisjoint("auw"):
            raise ConfigError(
                f"the timestamp format '{format}' has a weekday, but no day or week to place it"
            )
        self._zone = zones.zone_in_option(timezone)
        try:
            self._default_date = date(*(int(part) for part in default_date.split("-", 2)))
        except (TypeError, ValueError):
            raise ConfigError(f"the default date '{default_date}' is not a date such as 1970-01-01") from None
        self._pattern = _pattern(tokens)
        self._this_century = Directive("y", THIS_CENTURY) in tokens
        plain = "".join(
            token.replace("%", "%%") if isinstance(token, str) else f"%{_field(token)}" for token in tokens
        )
        iso = _ISO_FORMAT.fullmatch(plain)
        self._iso = _IsoReader(iso, self._zone) if iso else None

    def parse(self, text: pa.Array) -> pa.Array:
        """Null where the text is null or is no time in this format."""
        text = text.cast(pa.string())
        iso = self._iso
        if iso is None:
            return self._parse_any(text)
        return quickly_where_possible(
            text, iso.read_one_shape, lambda mixed: by_pattern(mixed, iso.pattern, iso.read, self._parse_any)
        )

    def _parse_any(self, text: pa.Array) -> pa.Array:
        encoded = text.dictionary_encode()  # Logs repeat their times, and extracting groups is slow.
        found = pc.extract_regex(encoded.dictionary, self._pattern)
        fields = {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}
        if "Q" in fields:
            seconds, millis = floor_divide(fields["Q"].cast(pa.int64()), 1000)
            micros = pc.multiply(millis, 1000)
        else:
            micros = _fraction(fields["N"]) if "N" in fields else 0
            if "s" in fields:
                seconds = fields["s"].cast(pa.int64())
                micros = pc.if_else(pc.starts_with(fields["s"], "-"), pc.negate(micros), micros)
            else:
                seconds = self._instants(
                    fields, only_where(found.is_valid(), pa.repeat(0, len(found))), micros
                )
        seconds = _between(seconds, _FIRST_SECOND, _LAST_SECOND)
        for name, again in fields.items():
            if name[1:].isdigit():  # A directive that the format repeats.
                seconds = only_where(
                    pc.equal(again.cast(pa.int64()), fields[name[0]].cast(pa.int64())), seconds
                )
        if self._exact and "N" in fields:
            seconds = only_where(pc.match_substring_regex(fields["N"], r"\A\d{0,6}0*\z"), seconds)
        if self._exact and "z" in fields:
            seconds = only_where(pc.invert(pc.match_substring_regex(fields["z"], zones.AMBIGUOUS)), seconds)
        return pc.add(pc.multiply(seconds, _MICROS), micros).cast(TIMESTAMP).take(encoded.indices)

    def _instants(self, fields: dict[str, pa.Array], zeros: pa.Array, micros: Any) -> pa.Array:
        """Seconds since 1970 from the parts of dates and times. `zeros` is null where nothing matched."""

        def number(field: str, default: int = 0) -> pa.Array:
            return fields[field].cast(pa.int64()) if field in fields else pc.add(zeros, default)

        days = self._days(fields, number)
        hour = _between(number("I"), 1, 12) if "I" in fields else number("H")
        if "p" in fields:
            afternoon = pc.starts_with(fields["p"], "p", ignore_case=True)
            hour = _between(hour, 0, pc.if_else(afternoon, 23, 12))
            hour = pc.add(floor_divide(hour, 12)[1], pc.if_else(afternoon, 12, 0))
        if "I" in fields and "H" in fields:
            agree = pc.equal(floor_divide(hour, 12)[1], floor_divide(number("H"), 12)[1])
            hour = only_where(pc.equal(hour, number("H")) if "p" in fields else agree, number("H"))
        minutes = pc.add(pc.multiply(hour, 60), _between(number("M"), 0, 59))
        second = _between(number("S"), 0, 59 if self._exact else 60)
        second = pc.min_element_wise(second, 59, skip_nulls=False)  # a leap second
        clock = pc.add(pc.multiply(minutes, 60), second)
        clock = _between(clock, 0, pc.if_else(pc.equal(micros, 0), DAY, DAY - 1))  # 24:00:00 ends a day

        local = pc.add(pc.multiply(days, DAY), clock)
        return pc.subtract(
            local, _named_offsets(fields["z"], local) if "z" in fields else _offsets(self._zone, local)
        )

    def _days(self, fields: dict[str, pa.Array], number: Callable[..., pa.Array]) -> pa.Array:
        """Days since 1970. Null where parts that say the same thing disagree, as a weekday and a date may."""
        parts = {letter: number(letter) for letter in "YCyGgmdjVUWuw" if letter in fields}
        for letter, name, numbers in (("m", "b", _MONTH_NUMBERS), ("u", "a", _WEEKDAY_NUMBERS)):
            if name in fields:
                named = per_distinct(
                    pc.ascii_lower(pc.utf8_slice_codeunits(fields[name], 0, 3)), numbers.get, pa.int64()
                )
                parts[letter] = (
                    only_where(pc.equal(parts[letter], named), named) if letter in parts else named
                )
        week = None if "d" in parts or "j" in parts else next((w for w in "VUW" if w in parts), None)
        has_year = not parts.keys().isdisjoint("YCyGg")
        year = _between(self._year(parts, "GgYy" if week == "V" else "YyGg", number), 1, 10000)

        if week:
            weekday = parts.get("u", parts.get("w", number("", 0 if week == "U" else 1)))
            weekday = floor_divide(pc.subtract(weekday, int(week != "U")), 7)[1]
            first = per_distinct(year, partial(_first_week, week), pa.int64())
            days = pc.add(pc.add(first, pc.multiply(pc.subtract(parts[week], 1), 7)), weekday)
            if week != "V" and parts.keys().isdisjoint("uw"):  # Week 0 begins with its year.
                new_year = per_distinct(year, lambda year: _first_day(year * 12), pa.int64())
                days = pc.max_element_wise(days, new_year, skip_nulls=False)
            if week != "V":
                parts["Y"] = year
            has_year = True
        elif "j" in parts and "d" not in parts:
            first = per_distinct(year, lambda year: _first_day(year * 12), pa.int64())
            length = per_distinct(year, lambda year: 365 + calendar.isleap(year), pa.int64())
            days = pc.add(first, pc.subtract(_between(parts.pop("j"), 1, length), 1))
        else:
            month = _between(parts.pop("m", number("", self._default_date.month)), 1, 12)
            months = pc.add(pc.multiply(year, 12), pc.subtract(month, 1))
            first = per_distinct(months, _first_day, pa.int64())
            length = per_distinct(
                months, lambda months: calendar.monthrange(months // 12, months % 12 + 1)[1], pa.int64()
            )
            day = parts.pop("d", number("", self._default_date.day))
            days = pc.add(first, pc.subtract(_between(day, 1, length), 1))

        for letter, given in parts.items() if has_year else ():
            days = only_where(
                pc.equal(per_distinct(days, partial(part_of_date, letter), pa.int64()), given), days
            )
        return days

    def _year(self, parts: dict[str, pa.Array], letters: str, number: Callable[..., pa.Array]) -> pa.Array:
        """From the first of these directives that the format has, which is taken out of `parts`."""
        letter = next((letter for letter in letters if letter in parts), "")
        if letter.isupper():
            return parts.pop(letter)
        if "C" in parts:
            return pc.add(pc.multiply(parts.pop("C"), 100), parts.pop(letter, 0))
        if not letter:
            return number("", self._default_date.year)
        short = parts.pop(letter)
        return pc.add(short, pc.if_else(pc.less(short, 100 if self._this_century else 69), 2000, 1900))


class _IsoReader:
    """Arrow's cast takes more shapes than any one format, so it gets only text of the right shape."""

    def __init__(self, format: re.Match[str], zone: tzinfo) -> None:
        separator, seconds, fraction, space, ending = format.groups()
        pattern = _ISO_DATE
        pattern += rf"{separator}(?:[01]\d|2[0-3]):[0-5]\d" if separator else ""
        pattern += r":[0-5]\d" if seconds else ""
        pattern += r"\.\d{1,6}" if fraction else ""
        self._zoned = ending == "%z"
        self._space_before_zone = self._zoned and bool(space)
        self._literal_ending = "" if self._zoned or not ending else space + ending
        pattern += (
            rf"{space}(?:Z|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)" if self._zoned else self._literal_ending
        )
        self.pattern = rf"\A{pattern}\z"
        self._one_value = re.compile(pattern, re.ASCII)
        self._zone = zone

    def read_one_shape(self, text: pa.Array) -> pa.Array | None:
        """Faster than the pattern, if all values differ only in their digits from one that is right."""
        present = text.drop_null() if text.null_count else text
        if not len(present) or not self._one_value.fullmatch(first := present[0].as_py()):
            return None
        column = column_of(present)
        if not kernel.have_one_shape(*column) or b"0" in bytes(kernel.first_bytes(*column)):
            return None
        if self._space_before_zone:
            text = pc.binary_replace_slice(text, first.rindex(" "), first.rindex(" ") + 1, "")
        try:
            return self._cast(text)
        except pa.ArrowInvalid:
            return None

    def read(self, text: pa.Array) -> pa.Array:
        if self._space_before_zone:
            text = pc.replace_substring(pc.binary_replace_slice(text, 10, 11, "T"), " ", "")
        return self._cast(text)

    def _cast(self, text: pa.Array) -> pa.Array:
        if self._literal_ending:
            text = pc.binary_replace_slice(text, -len(self._literal_ending), 1 << 30, "")
        if self._zoned:
            return text.cast(TIMESTAMP)
        local = text.cast(pa.timestamp("us")).view(pa.int64())
        if zones.fixed_offset(self._zone) != 0:
            offsets = _offsets(self._zone, floor_divide(local, _MICROS)[0])
            local = pc.subtract(local, pc.multiply(offsets, _MICROS))
        return local.view(TIMESTAMP)


def _field(directive: Directive) -> str:
    return _SAME_FIELD.get(directive.letter, directive.letter)


def _pattern(tokens: list[Token]) -> str:
    parts, captured = [], set()
    for index, token in enumerate(tokens):
        if isinstance(token, str):
            parts.append(r"\s*" if token.isspace() else rf"\x{{{ord(token):x}}}")
            continue
        field = _field(token)
        following = next((t for t in tokens[index + 1 :] if isinstance(t, Directive) or not t.isspace()), "")
        digit_follows = following.isdigit() if isinstance(following, str) else _field(following) in _NUMERIC
        # Before another number a field is whole or ends at a space: 201512 is not 2015, 1 and 2.
        if field in _DIGITS:
            digits = _DIGITS[field]
            body = rf"\d{{{digits}}}|\d{{1,{digits}}}\b" if digit_follows else rf"\d{{1,{digits}}}"
        elif field == "N":
            digits = token.width or (3 if token.letter == "L" else 9)
            body = rf"\d+\b|\d{{{digits}}}" if digit_follows else r"\d+"
        elif field == "Y" and not digit_follows:
            body = f"10000|{_PATTERNS[field]}"  # East of UTC, the last hours of 9999 are in that year.
        else:
            body = _PATTERNS[field] if digit_follows else _PATTERNS[field].removesuffix(r"\b")
        padding = " ?" if field in "dHI" or "_" in token.flags else ""
        if field not in captured:
            parts.append(f"{padding}(?P<{field}>{body})")
        else:  # Numbers are compared with the first. A zone may be spelled twice, as in +0900 (JST).
            parts.append(
                f"{padding}(?P<{field}{index}>{body})" if field in _NUMERIC - {"N"} else f"(?:{body})"
            )
        captured.add(field)
    last = _field(tokens[-1]) if isinstance(tokens[-1], Directive) else ""
    return rf"(?i)\A\s*{''.join(parts)}{_ZEROS_AFTER.get(last, '')}\s*(?P<end>\z)"


def _between(values: pa.Array, low: Any, high: Any) -> pa.Array:
    return only_where(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)), values)


def _fraction(digits: pa.Array) -> pa.Array:
    """Microseconds; finer digits are dropped."""
    return pc.utf8_slice_codeunits(pc.ascii_rpad(digits, 6, "0"), 0, 6).cast(pa.int64())


def _first_day(months: int) -> int:
    cycles, months = divmod(months - 12, 400 * 12)
    return (date(months // 12 + 1, months % 12 + 1, 1) - EPOCH.date()).days + cycles * DAYS_IN_400_YEARS


def _first_week(letter: str, year: int) -> int:
    """The day on which week 1 begins: the first Sunday or Monday or, for ISO, the Monday nearest New Year."""
    earliest = _first_day(year * 12) - (3 if letter == "V" else 0)
    return earliest + ((3 if letter == "U" else 4) - earliest) % 7  # Day 0 is a Thursday.


def _offsets(zone: tzinfo, local: pa.Array) -> Any:
    fixed = zones.fixed_offset(zone)
    return zones.offsets(zone, local, local=True) if fixed is None else fixed


def _named_offsets(names: pa.Array, local: pa.Array) -> pa.Array:
    """The offset of the zone that each value names; null for a name that is no zone."""
    named = {name: zones.zone_in_value(name) for name in names.unique().drop_null().to_pylist()}
    fixed = {name: zones.fixed_offset(zone) for name, zone in named.items() if zone}
    offsets = per_distinct(names, fixed.get, pa.int64())
    for name, zone in named.items():
        if zone and fixed[name] is None:
            rows = pc.equal(names, name).fill_null(False)
            offsets = pc.replace_with_mask(offsets, rows, zones.offsets(zone, local.filter(rows), local=True))
    return offsets
