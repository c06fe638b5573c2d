"""One format of the `parse` filter, with the conversions of its result."""

import time
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages, records
from forwarder.conversions.arrays import only_where
from forwarder.fields import access, patterns
from forwarder.fields.casts import Reading
from forwarder.fields.expressions import syntax, tree
from forwarder.fields.expressions.registry import Context
from forwarder.fields.paths import Path
from forwarder.fields.patterns import TOO_COSTLY
from forwarder.fields.raw import EMPTY_MAP, NIL, Members, from_json, packed, typed
from forwarder.fields.values import Values, has_value
from forwarder.filters.parse.formats import make_format
from forwarder.filters.parse.options import FormatOptions, ParseOptions, TypeOptions
from forwarder.filters.parse.times import TimeReader
from forwarder.records import trees

_NO_NUMBER = pa.array(["", "-"])
"""What logs write for a number, or a time, that they do not have."""


class Parsed(NamedTuple):
    maps: pa.Array
    times: pa.Array | None
    problems: list[tuple[pa.Array, str]]
    """Rows that have the format, but still did not parse."""


class Attempt:
    def __init__(self, own: FormatOptions, shared: ParseOptions) -> None:
        self._format = format = make_format(own)
        self.name, self.keys = own.type, format.keys
        zone = own.timezone or shared.timezone or "UTC"
        types = {key: TypeOptions(type=type) for key, type in format.types.items()} | shared.types | own.types
        self.readings = {key: Reading(one.type, one.format, zone) for key, one in types.items()}
        self.time_key = own.time_key or shared.time_key
        self._keeps_time = shared.keep_time_key if own.keep_time_key is None else own.keep_time_key
        self._times = (
            TimeReader(own.time_format or shared.time_format, format.time_formats, zone)
            if self.time_key
            else None
        )
        nulls = next(
            one for one in (own.null_values, shared.null_values, format.null_values) if one is not None
        )
        self._nulls = records.pack(pa.array(nulls, pa.string()))
        null_pattern = own.null_pattern or shared.null_pattern
        self._null_pattern = patterns.as_written(null_pattern) if null_pattern else None
        self._fields = {key: syntax.parse(text, "fields", key) for key, text in own.fields.items()}
        if self.keys is not None:
            self.keys = list(dict.fromkeys([*self.keys, *own.fields]))

    def parse(self, text: pa.Array, event_times: pa.Array | None) -> Parsed:
        """Without `event_times` these are typed rows, whose time stays a field."""
        maps, too_costly = self._format.parse(text, event_times is None)
        maps, times, problems = self.convert(maps, event_times)
        return Parsed(maps, times, [(too_costly, TOO_COSTLY), *problems])

    def convert(self, maps: pa.Array, event_times: pa.Array | None) -> Parsed:
        """All that follows the format, for maps that are already there."""
        maps, times, problems = self._convert(maps, event_times)
        if self._fields:
            parsed = maps.fill_null(EMPTY_MAP)
            found = tree.evaluate(list(self._fields.values()), _as_records(parsed), Context())
            changes: dict[Path, pa.Array] = {
                (key,): values.raw for key, values in zip(self._fields, found, strict=True)
            }
            maps = only_where(maps.is_valid(), trees.rewrite(parsed, changes)[0])
        return Parsed(maps, times, problems)

    def _convert(self, maps: pa.Array, event_times: pa.Array | None) -> Parsed:
        problems: list[tuple[pa.Array, str]] = []
        if len(self._nulls) or self._null_pattern:
            members = Members(maps, of_maps=True)
            is_null = pc.is_in(members.values, self._nulls)
            if self._null_pattern:
                found_in = self._null_pattern.search(typed(members.values).strings).values
                is_null = pc.or_(is_null, found_in.fill_null(False))
            maps = members.replaced(pc.if_else(is_null, NIL, members.values))
        wanted = [*self.readings, *filter(None, [self.time_key])]
        if not wanted or maps.null_count == len(maps):
            return Parsed(maps, None, problems)
        found = dict(zip(wanted, access.read_within(maps, [(key,) for key in wanted]), strict=True))
        changes: dict[Path, pa.Array] = {}
        for key, reading in self.readings.items():
            changes[key,] = new = _converted(found[key], reading)
            problems.append((pc.and_(found[key].raw.is_valid(), new.is_null()), reading.problem(key)))
        times = None
        if self._times and self.time_key:
            written = found[self.time_key]
            if event_times is None:
                now = pa.repeat(pa.scalar(int(time.time() * 1e6), pages.TIMESTAMP), len(maps))
                changes[self.time_key,] = packed(times := self._times.read(written, now))
            elif written.raw.null_count < len(maps):
                times = self._times.read_event_times(written, event_times)
                if not self._keeps_time:
                    changes[self.time_key,] = trees.REMOVE_ALL
            if times is not None and times.null_count:
                unread = pc.and_(has_value(written), times.is_null())
                problems.append((unread, f"'{self.time_key}' is no time in its format"))
        maps = trees.rewrite(maps, changes)[0] if changes else maps
        for failed, _ in problems:
            if failed.true_count:
                maps = only_where(pc.invert(failed), maps)
        if times is not None and maps.null_count:
            times = only_where(maps.is_valid(), times)
        return Parsed(maps, None if event_times is None else times, problems)


def _as_records(maps: pa.Array) -> pages.Page:
    columns = [maps if one.name == pages.RECORD else pa.nulls(len(maps), one.type) for one in pages.RECORDS]
    return pa.RecordBatch.from_arrays(columns, schema=pages.RECORDS)


def _converted(values: Values, reading: Reading) -> pa.Array:
    """As msgpack: null where the field is missing, or does not convert."""
    if reading.type == "json":
        return pc.if_else(values.strings.is_valid(), from_json(values.strings), values.raw)
    raw = packed(reading.of_values(values))
    if raw.null_count == values.raw.null_count:
        return raw
    is_null = pc.or_(pc.equal(values.raw, NIL), pc.is_in(values.strings, _NO_NUMBER))
    return pc.coalesce(raw, pc.if_else(is_null, NIL, None))
