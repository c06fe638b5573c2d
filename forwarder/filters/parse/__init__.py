"""The `parse` filter: makes fields out of the text in one."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages, records
from forwarder.contract import Task
from forwarder.conversions.arrays import only_where
from forwarder.errors import ConfigError, nearest
from forwarder.fields import access, events
from forwarder.fields.access import Removal
from forwarder.fields.casts import Reading, under
from forwarder.fields.failures import Failures
from forwarder.fields.paths import ROW, Name
from forwarder.fields.raw import EMPTY_MAP, typed, with_prefix
from forwarder.fields.values import Typed, Values, choose, computed, missing
from forwarder.filters.base import FieldFilter
from forwarder.filters.parse.attempt import Attempt
from forwarder.filters.parse.options import FormatOptions, ParseOptions
from forwarder.pages import TIME, ColumnType, Page


class ParseFilter(FieldFilter):
    options: ParseOptions

    def __init__(self, options: ParseOptions) -> None:
        super().__init__(options)
        self._source = Name.of_one(options.field, "field")
        self._into = ROW if options.into in (None, "$") else Name.of_one(options.into or "", "into")
        self._error_key = None if options.error_key is None else Name.of_one(options.error_key, "error_key")
        if options.keep_source and self._into.path[: len(self._source.path)] == self._source.path:
            raise ConfigError("'into' takes the place of the source, so that cannot be kept", "keep_source")
        self._attempts = []
        for position, format in enumerate(options.format):
            with under("format", *[position] * (len(options.format) > 1)):
                self._attempts.append(attempt := Attempt(format, options))
                _check_keys(format, [attempt])
        _check_keys(options, self._attempts)
        names = " or ".join(dict.fromkeys(attempt.name for attempt in self._attempts))
        self._problem = f"the value of '{options.field}' does not parse as {names}"

    def apply_to(self, rows: pa.Array, page: Page, task: Task) -> Page:
        return self._settled(page, task, partial(self.edit, rows=rows))

    def edit(self, page: Page, failures: Failures, task: Task, rows: pa.Array | None = None) -> Page:
        source = (
            access.read(page, [self._source])[0]
            if rows is None
            else access.read_rows(page, self._source, rows)
        )
        text = source.array if isinstance(source, Typed) and source.is_json else source.text
        maps, times, reasons = self._parse(text, page.column(TIME) if pages.is_records(page.schema) else None)
        parsed = maps.is_valid()
        if self.options.required and text.null_count:
            lacking = text.is_null() if rows is None else pc.and_(rows, text.is_null())
            reasons = pc.if_else(lacking, f"'{self.options.field}' is missing", reasons)
        if unparsed := len(reasons) - reasons.null_count:
            task.count("unparsed", unparsed, field=self._source.text)
        if unparsed and self.options.on_error == "reject":
            for reason in reasons.drop_null().unique().to_pylist():
                failures.add(pc.equal(reasons, reason), reason)
        changes = self._removals(page, source, parsed, len(page) if rows is None else rows.true_count)
        if pages.is_records(page.schema) and not (self.options.keep_other_fields or self.options.keep_source):
            # Emptied first, so that the parsed keys keep their own order.
            page = records.with_records(page, pc.if_else(parsed, EMPTY_MAP, page.column(pages.RECORD)))
        merges = []
        if self._into.path == self._source.path:
            changes.append(
                (self._into, choose(parsed, typed(with_prefix(maps, self.options.prefix)), source))
            )
        elif self._into.path or pages.is_records(page.schema):
            merges.append((self._into, with_prefix(maps, self.options.prefix)))
        else:
            changes += self._columns(maps)
        if self._error_key:
            changes.append((self._error_key, computed(reasons)))
        page = access.write(page, changes, failures, merges, rows)
        return page if times is None or self.options.keep_event_time else events.with_part(page, TIME, times)

    def _parse(
        self, text: pa.Array, event_times: pa.Array | None
    ) -> tuple[pa.Array, pa.Array | None, pa.Array]:
        """The maps, the events' new times, and a reason for each text that did not parse."""
        maps, times, problems = self._attempts[0].parse(text, event_times)
        for attempt in self._attempts[1:]:
            if maps.null_count > text.null_count:
                more = attempt.parse(only_where(maps.is_null(), text), event_times)
                maps, problems = pc.coalesce(maps, more.maps), problems + more.problems
                if more.times is not None:
                    times = more.times if times is None else pc.coalesce(times, more.times)
        if maps.null_count == text.null_count:
            return maps, times, pa.nulls(len(text), pa.string())
        reasons = [pc.if_else(rows, problem, None) for rows, problem in problems if rows.true_count]
        unparsed = pc.and_(text.is_valid(), maps.is_null())
        return maps, times, pc.if_else(unparsed, pc.coalesce(*reasons, self._problem), None)

    def _removals(self, page: Page, source: Values, parsed: pa.Array, count: int) -> list[access.Change]:
        # A column stays for the rows that pass unparsed, and for those with no text.
        stays = (
            parsed.true_count < count if pages.is_records(page.schema) else self.options.on_error == "pass"
        )
        gone = Removal(parsed if stays else None)
        changes: list[access.Change] = []
        if not self.options.keep_other_fields:
            changes = [(name, gone) for name in access.all_fields(page)]
            if self.options.keep_source:
                return [*changes, (self._source, source)]
        return changes if self.options.keep_source else [*changes, (self._source, gone)]

    def _columns(self, maps: pa.Array) -> list[access.Change]:
        """Typed rows get a column for each field that a format or `types` names."""
        types: dict[str, ColumnType] = {}
        for attempt in self._attempts:
            if attempt.keys is None and not attempt.readings:
                raise ConfigError(
                    f"name the columns that {attempt.name} gives in 'types', or give 'into'", "format"
                )
            own: dict[str, ColumnType] = dict.fromkeys(attempt.keys or (), "string")
            own |= {key: reading.type for key, reading in attempt.readings.items()}
            if attempt.time_key:
                own[attempt.time_key] = "timestamp"
            # Text holds whatever two formats disagree on.
            types |= {key: type if types.get(key, type) == type else "string" for key, type in own.items()}
        columns: list[access.Change] = []
        for key, found in zip(types, access.read_within(maps, [(key,) for key in types]), strict=True):
            column = Typed(Reading(types[key]).of_values(found), pages.column("", types[key]), missing(found))
            columns.append((Name(name := self.options.prefix + key, (name,), ("format",)), column))
        return columns


def _check_keys(options: FormatOptions | ParseOptions, attempts: list[Attempt]) -> None:
    """Where the fields are known, a misspelt one is a mistake."""
    if any(attempt.keys is None for attempt in attempts):
        return
    known = [key for attempt in attempts for key in attempt.keys or ()]
    named: list[tuple[str | None, tuple[str, ...]]] = [(key, ("types", key)) for key in options.types]
    named.append((options.time_key, ("time_key",)))
    for key, option in named:
        if key is not None and key not in known:
            raise ConfigError(f"the format gives no field '{key}'; {nearest(key, known)}", *option)
