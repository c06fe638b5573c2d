"""`moment(...)` and its methods, on times in the workflow's zone."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from dateutil.relativedelta import relativedelta

from forwarder.errors import ConfigError, nearest

MAX_FORMAT_LENGTH = 1000

_ARGUMENT_COUNTS = {"add": [2], "subtract": [2], "startOf": [1], "endOf": [1], "format": [0, 1]}
_ARGUMENT_COUNTS |= {"utc": [0], "unix": [0]}
_SHORT_UNITS = {"y": "year", "Q": "quarter", "M": "month", "w": "week", "W": "isoweek", "d": "day"}
_SHORT_UNITS |= {"h": "hour", "m": "minute", "s": "second"}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_DAYS = {"week": 7, "isoweek": 7, "day": 1}

_NUMBERS: dict[str, Callable[[datetime], int]] = {
    "M": lambda time: time.month,
    "D": lambda time: time.day,
    "H": lambda time: time.hour,
    "h": lambda time: time.hour % 12 or 12,
    "m": lambda time: time.minute,
    "s": lambda time: time.second,
    "W": lambda time: time.isocalendar().week,
}
# Python leaves LC_TIME at C, so these names are English, as Moment's are.
_STRFTIME = {"YY": "%y", "MMMM": "%B", "MMM": "%b", "dddd": "%A", "ddd": "%a", "d": "%w", "E": "%u"}
_STRFTIME |= {"DDDD": "%j", "GGGG": "%G", "A": "%p", "ZZ": "%z"}
_OTHERS: dict[str, Callable[[datetime], object]] = {
    "YYYY": lambda time: f"{time.year:04}",
    "Q": lambda time: (time.month + 2) // 3,
    "SSS": lambda time: f"{time.microsecond // 1000:03}",
    "a": lambda time: f"{time:%p}".lower(),
    "Z": lambda time: f"{time:%z}"[:3] + ":" + f"{time:%z}"[3:5],
    "X": lambda time: int(time.timestamp()),
    "x": lambda time: round(time.timestamp() * 1000),
}
_FIELD = re.compile(r"\[([^\[\]]*)\]|(([MDHhmsWYdEGAZQSaXxwkegNzLl\\])\3*o?)")


def make(zone: tzinfo, *given: Any) -> datetime:
    try:
        match given:
            case ():
                return datetime.now(zone)
            case (datetime() as time,):
                return time
            case (int() | float() as milliseconds,):
                return datetime.fromtimestamp(milliseconds / 1000, zone)
        time = datetime.fromisoformat(given[0])
        return _real(time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone))
    except (TypeError, ValueError, OverflowError, OSError):
        raise ConfigError("moment() takes a time such as 2026-01-31 or 2026-01-31T07:00:00+09:00") from None


def check_call(name: str, arguments: Sequence[Any]) -> None:
    """An argument is None if it is not known yet."""
    if name not in _ARGUMENT_COUNTS:
        raise ConfigError(f"the method {name}() is not supported; {nearest(name, _ARGUMENT_COUNTS)}")
    if len(arguments) not in _ARGUMENT_COUNTS[name]:
        raise ConfigError(f"{name}() takes {' or '.join(map(str, _ARGUMENT_COUNTS[name]))} argument(s)")
    if arguments and isinstance(arguments[-1], str):
        _format(datetime.now(UTC), arguments[0]) if name == "format" else _unit(arguments[-1])


def call(time: Any, name: str, arguments: Sequence[str]) -> Any:
    if not isinstance(time, datetime):
        raise ConfigError(f"{name}() works only on a moment(...)")
    if name == "utc":
        return time.astimezone(UTC)
    if name == "unix":
        return int(time.timestamp())
    if name == "format":
        default = "YYYY-MM-DDTHH:mm:ss" + ("[Z]" if time.tzinfo is UTC else "Z")
        return _format(time, arguments[0] if arguments else default)
    unit = _unit(arguments[-1])
    try:
        if name == "startOf":
            return _start(time, unit)
        if name == "endOf":
            return _later(_start(_add(_start(time, unit), 1, unit), unit), -0.001)
        return _add(time, int(arguments[0]) * (1 if name == "add" else -1), unit)
    except (ValueError, OverflowError, OSError):
        raise ConfigError(f"{name}() needs a whole number that leads to a year from 1 to 9999") from None


def as_json(time: datetime) -> str:
    return _format(time.astimezone(UTC), "YYYY-MM-DDTHH:mm:ss.SSS[Z]")


def _unit(name: str) -> str:
    unit, units = _SHORT_UNITS.get(name) or name.lower().removesuffix("s"), _SHORT_UNITS.values()
    if unit not in units or name == "ms":
        raise ConfigError(f"unknown unit of time '{name[:20]}'; {nearest(unit[:20], units)}")
    return unit


def _later(time: datetime, seconds: float) -> datetime:
    return (time.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(time.tzinfo)


def _real(time: datetime) -> datetime:
    """A clock time that daylight saving leaves out moves forward by the gap."""
    return _later(time, 0)


def _add(time: datetime, count: int, unit: str) -> datetime:
    if unit in _SECONDS:
        return _later(time, count * _SECONDS[unit])
    return _real(time + relativedelta(months=count * _MONTHS.get(unit, 0), days=count * _DAYS.get(unit, 0)))


def _start(time: datetime, unit: str) -> datetime:
    time = time.replace(microsecond=0)
    if unit in _SECONDS:
        return _later(time, -((time.minute * 60 + time.second) % _SECONDS[unit]))
    time = time.replace(hour=0, minute=0, second=0, fold=0)
    if unit in _MONTHS:
        return _real(time.replace(month=time.month - (time.month - 1) % _MONTHS[unit], day=1))
    return _real(
        time - timedelta(days={"week": time.isoweekday() % 7, "isoweek": time.weekday()}.get(unit, 0))
    )


def _format(time: datetime, pattern: str) -> str:
    def field(match: re.Match[str]) -> str:
        literal, token, letter = match.groups()
        if token is None:
            return str(literal)
        if letter in _NUMBERS and token in (letter, letter * 2):
            return f"{_NUMBERS[letter](time):0{len(token)}}"
        if token in _STRFTIME:
            return time.strftime(_STRFTIME[token])
        if token in _OTHERS:
            return str(_OTHERS[token](time))
        raise ConfigError(f"'{token}' is not supported in format(); plain text goes in [square brackets]")

    if len(pattern) > MAX_FORMAT_LENGTH:
        raise ConfigError(f"a format has more than {MAX_FORMAT_LENGTH} characters")
    return _FIELD.sub(field, pattern)
