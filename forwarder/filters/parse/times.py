"""Reading the time in a log line, which may lack a zone or a year, and may have nanoseconds."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.conversions.arrays import only_where
from forwarder.conversions.remembering import Remembering
from forwarder.conversions.timestamps.directives import Directive, tokenize
from forwarder.fields import events, patterns
from forwarder.fields.casts import Reading
from forwarder.fields.raw import typed
from forwarder.fields.values import Typed, Values
from forwarder.pages import RECORDS, TIME, TIMESTAMP

_USUAL = [
    f"%Y-%m-%d{gap}%H:%M:%S{fraction}{zone}"
    for gap, zones in (("T", ("%z", "")), (" ", (" %z", "%z", "")))
    for zone in zones
    for fraction in (".%N", "", ",%N")
] + ["%d/%b/%Y:%H:%M:%S %z"]
_MONTH = 31 * 86400 * 10**6
_EVENT_TIME = RECORDS.field(TIME).type


class TimeReader:
    """With a `format`, only that is read. Otherwise `first` are tried before ISO 8601 and epoch seconds."""

    def __init__(self, format: str | None, first: Sequence[str], timezone: str) -> None:
        self._numbers = None if format else Reading("timestamp")
        self._readings = []
        for one in [format] if format else [*first, *_USUAL]:
            letters = {token.letter for token in tokenize(one) if isinstance(token, Directive)}
            lacks_year = letters.isdisjoint("YyCGgsQ")
            prefix = "%Y " if "%" in one else "yyyy "
            self._readings.append((Reading("timestamp", prefix * lacks_year + one, timezone), lacks_year))
        self._remembered = None
        if not any(lacks_year for _, lacks_year in self._readings):
            self._remembered = Remembering(
                lambda raw: self._event_times(typed(raw), pa.nulls(len(raw))), _EVENT_TIME
            )

    def read_event_times(self, values: Values, near: pa.Array) -> pa.Array:
        return self._remembered(values.raw) if self._remembered else self._event_times(values, near)

    def _event_times(self, values: Values, near: pa.Array) -> pa.Array:
        return _with_nanoseconds(events.event_times(self.read(values, near)), values.text)

    def read(self, values: Values, near: pa.Array) -> pa.Array:
        """Timestamps, null where there is none. A time with no year is at most a month after `near`."""
        text, times = values.text, pa.nulls(len(values), TIMESTAMP)
        if self._numbers and values.floats.null_count < len(values):
            times = self._numbers.of_values(Typed(values.floats))
        for reading, lacks_year in self._readings:
            if times.null_count == text.null_count:
                break
            rest = only_where(times.is_null(), text)
            if lacks_year and self._numbers and not pc.any(pc.greater_equal(rest, "A")).as_py():
                continue  # Our own formats with no year start with the month's name, and are slow to try.
            times = pc.coalesce(times, _in_year(reading, rest, near) if lacks_year else reading.parse(rest))
        return times


def _in_year(reading: Reading, text: pa.Array, near: pa.Array) -> pa.Array:
    near = near.cast(TIMESTAMP, safe=False)
    latest = pc.add(near.cast(pa.int64()), _MONTH).cast(TIMESTAMP)
    times = pa.nulls(len(text), TIMESTAMP)
    for back in (0, 1):
        if times.null_count == text.null_count:
            break
        years = pc.subtract(pc.year(latest), back).cast(pa.string())
        found = reading.parse(pc.binary_join_element_wise(years, only_where(times.is_null(), text), " "))
        times = pc.coalesce(times, only_where(pc.less_equal(found, latest), found))
    return times


def _with_nanoseconds(times: pa.Array, text: pa.Array) -> pa.Array:
    """The parser stops at microseconds, so any further three digits of the seconds are added here."""
    digits = patterns.compiled(r":\d\d[.,]\d{6}(\d{1,3})").capture(text).values
    if digits.null_count == len(digits):
        return times
    return pc.add(times, pc.ascii_rpad(digits, 3, "0").cast(pa.int64()).fill_null(0).cast(pa.duration("ns")))
