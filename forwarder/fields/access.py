"""Reading and writing a page's fields by name, whether it holds typed rows or records.

On records, all the names of one call cost a single pass. On typed rows, a path's first step is a column, and
any further steps lead into a json column. Each function raises ConfigError for a name that the schema rules
out, so a filter learns its mistakes and its outgoing schema by running on a page with no rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages, records
from forwarder.conversions.arrays import only_where
from forwarder.errors import ConfigError
from forwarder.fields import nested
from forwarder.fields.failures import Failures
from forwarder.fields.paths import ROW, Name, Path, Wildcard
from forwarder.fields.raw import EMPTY_MAP, rounded, typed
from forwarder.fields.values import Repeated, Typed, Values, as_column, missing
from forwarder.pages import RECORD, Page
from forwarder.records import trees

NOT_JSON = "the value of '{}' is not JSON, or is nested too deeply"


@dataclass(frozen=True)
class Removal:
    """In place of new values: the field goes. From only some typed rows, it becomes null there."""

    rows: pa.Array | None = None

    @property
    def raw(self) -> pa.Array:
        return trees.REMOVE_ALL if self.rows is None else pc.if_else(self.rows, trees.REMOVAL, None)


Change: TypeAlias = tuple[Name, Values | Removal]


def empty_page(schema: pa.Schema) -> Page:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def has(page: Page, name: Name) -> bool:
    """Whether the page's rows can have the field."""
    return pages.is_records(page.schema) or path_in(page, name)[0] in page.schema.names


def can_enter(page: Page, name: Name) -> bool:
    """Of typed rows: whether the name starts at a json column."""
    return any(pages.is_json(field) for field in page.schema if field.name == name.path[0])


def path_in(page: Page, name: Name) -> Path:
    """A column whose own name looks like a path is that column."""
    return (name.text,) if name.path != (name.text,) and name.text in page.schema.names else name.path


def columns_at(page: Page, name: Name, entered: bool = False) -> tuple[list[int], Path]:
    """The positions of the typed columns where the name starts, and the steps that lead on into them."""
    column, *rest = path_in(page, name)
    if not isinstance(column, str):
        raise ConfigError("a JSONPath must start with the name of a column", *name.option)
    positions = page.schema.get_all_field_indices(column) or [
        pages.column_index(page.schema, column, *name.option)
    ]
    for field in map(page.schema.field, positions):
        if (rest or entered) and not pages.is_json(field):
            problem = f"column '{column}' is {pages.type_name(field)}: a JSONPath needs a json column"
            raise ConfigError(problem, *name.option)
    return positions, tuple(rest)


def read(page: Page, names: Sequence[Name]) -> list[Values]:
    """The values of each field. A path with a wildcard gives an array of its matches."""
    if pages.is_records(page.schema):
        return read_within(page.column(RECORD), [name.path for name in names], are_records=True)
    found: dict[Name, Values] = {}
    inner: dict[int, dict[Name, Path]] = {}
    for name in names:
        if not name.path:
            found[name] = typed(as_maps(page))
            continue
        (position, *_), rest = columns_at(page, name)
        if rest:
            inner.setdefault(position, {})[name] = rest
        else:
            found[name] = column_values(page, position)
    for position, paths in inner.items():
        values = read_within(column_values(page, position).raw, list(paths.values()))
        found.update(zip(paths, values, strict=True))
    return [found[name] for name in names]


def read_rows(page: Page, name: Name, rows: pa.Array) -> Values:
    """Of records: a definite field, which in the other rows counts as missing."""
    return Values(trees.read(page.column(RECORD), [name.path], are_records=True, rows=rows))


def as_maps(page: Page) -> pa.Array:
    """Each row as a msgpack map."""
    if pages.is_records(page.schema):
        return page.column(RECORD)
    nothing = pa.repeat(EMPTY_MAP, page.num_rows)
    columns: dict[Path, pa.Array] = {
        (name,): column_values(page, place).raw for place, name in enumerate(page.schema.names)
    }
    return trees.rewrite(nothing, columns)[0]


def all_fields(page: Page) -> list[Name]:
    """Names that together cover the whole row."""
    if pages.is_records(page.schema):
        return [Name("$.*", (Wildcard.MEMBERS,))]
    return [Name(name, (name,)) for name in page.schema.names]


def holders_of_maps(page: Page) -> list[Name]:
    """Where all of a row's maps are found: in the record, or in its json columns."""
    if pages.is_records(page.schema):
        return [ROW]
    return [Name(field.name, (field.name,)) for field in page.schema if pages.is_json(field)]


def column_values(page: Page, position: int) -> Typed:
    return Typed(page.column(position), page.schema.field(position))


def read_within(raw: pa.Array, paths: Sequence[Path], are_records: bool = False) -> list[Values]:
    definite = [path for path in paths if path and _is_definite(path)]
    joined = Values(trees.read(raw, definite, are_records)) if definite else typed(raw)
    found = {path: joined.slice(place * len(raw), len(raw)) for place, path in enumerate(definite)}
    return [
        found[path] if path in found else typed(nested.read(raw, path) if path else raw) for path in paths
    ]


def read_joined(page: Page, names: Sequence[Name]) -> Values:
    """Of records: all the rows of the first field, then all of the second, and so on."""
    if all(name.is_definite for name in names):
        return Values(trees.read(page.column(RECORD), [name.path for name in names], are_records=True))
    return typed(pa.concat_arrays([values.raw for values in read(page, names)]))


def _is_definite(path: Path) -> bool:
    return Wildcard.MEMBERS not in path and Wildcard.DESCENDANTS not in path


def write(
    page: Page,
    changes: Sequence[Change],
    failures: Failures,
    merges: Sequence[tuple[Name, pa.Array]] = (),
    rows: pa.Array | None = None,
) -> Page:
    """The page with all the changes made at once. Of two for one field, the later counts if it has a value.

    A missing value changes nothing, and a new field goes at the end. Each of `merges` is msgpack maps, whose
    pairs are set in the map of that name. A row fails if something other than a map is in the way.
    Of records, only `rows` change, if they are given.
    """
    if pages.is_records(page.schema):
        raw = page.column(RECORD)
        placed = [(name, name.path, values) for name, values in changes]
        merged = [(name, name.path, maps) for name, maps in merges]
        return records.with_records(page, _rewrite(raw, placed, merged, failures, True, rows))
    inner: dict[Name, tuple[list[_Placed], list[_Merged]]] = {}
    whole: dict[str, list[Values | Removal]] = {}
    for name, values in changes:
        if isinstance(values, Removal):
            columns_at(page, name)
        column, *rest = path_in(page, name)
        if rest or not isinstance(column, str):
            inner.setdefault(_column_of(name, inner), ([], []))[0].append((name, tuple(rest), values))
        else:
            whole.setdefault(column, []).append(values)
    for name, maps in merges:
        inner.setdefault(_column_of(name, inner), ([], []))[1].append((name, name.path[1:], maps))
    page = _with_columns(page, whole)
    for column_name, (placed, merged) in inner.items():
        if not has(page, column_name) and isinstance(column_name.path[0], str):
            page = page.append_column(
                pages.column(column_name.text, "json"), pa.nulls(len(page), pa.string())
            )
        for position in columns_at(page, column_name, entered=True)[0]:
            raw = _rewrite(json_at(page, position, failures), placed, merged, failures)
            page = with_json(page, position, raw)
    return page


_Placed: TypeAlias = tuple[Name, Path, Values | Removal]
_Merged: TypeAlias = tuple[Name, Path, pa.Array]


def _column_of(name: Name, known: Iterable[Name]) -> Name:
    found = (column for column in known if column.path == name.path[:1])
    return next(found, Name(str(name.path[0]), name.path[:1], name.option))


def _rewrite(
    raw: pa.Array,
    changes: list[_Placed],
    merges: list[_Merged],
    failures: Failures,
    are_records: bool = False,
    rows: pa.Array | None = None,
) -> pa.Array:
    columns: dict[Path, pa.Array] = {}
    for _, path, values in changes:
        if Wildcard.DESCENDANTS in path:  # Only removals have wildcards.
            raw = _remove_below(raw, path)
            continue
        new = values.once if isinstance(values, Repeated) else values.raw
        if are_records and isinstance(values, Typed) and values.is_json:
            new = rounded(new)
        if path in columns:
            both = [one if len(one) == len(raw) else one[0] for one in (new, columns[path])]
            columns[path] = pc.coalesce(*both, pa.nulls(len(raw), pa.binary()))
        else:
            columns[path] = new
    raw, blocked = trees.rewrite(raw, columns, {path: maps for _, path, maps in merges}, are_records, rows)
    if blocked.true_count:
        names = [name.text for name, path, values in changes if path[1:] or not are_records]
        targets = " or ".join(f"'{text}'" for text in dict.fromkeys(names + [m[0].text for m in merges]))
        failures.add(blocked, f"{targets} cannot be set: a value on the way is no map, or has no such item")
    return raw


def _remove_below(raw: pa.Array, path: Path) -> pa.Array:
    split = len(path) - path[::-1].index(Wildcard.DESCENDANTS)
    removal = {path[split:]: trees.REMOVE_ALL}
    return nested.update(
        raw, nested.all_rows(raw), path[:split], lambda found, _: trees.rewrite(found, removal)[0]
    )


def _with_columns(page: Page, changes: dict[str, list[Values | Removal]]) -> Page:
    columns: list[tuple[str, Typed | None]] = [
        (name, column_values(page, position)) for position, name in enumerate(page.schema.names)
    ]
    columns += [(name, None) for name in changes if name not in page.schema.names]
    kept = []
    for name, column in columns:
        for values in changes.get(name, ()):
            column = _changed(column, values)
        if column is not None:
            kept.append((name, column))
    return of_columns(page, kept)


def _changed(old: Typed | None, values: Values | Removal) -> Typed | None:
    if isinstance(values, Removal):
        if values.rows is None or old is None:
            return None
        return Typed(only_where(pc.invert(values.rows), old.array), old.field.with_nullable(True))
    new = as_column(values)
    if new.array.type == pa.null():
        return Typed(
            pa.nulls(len(new), pa.string() if old is None else old.array.type),
            None if old is None else old.field,
        )
    if old is None or new.absent is None or (old.array.type, old.is_json) != (new.array.type, new.is_json):
        return new
    return Typed(pc.if_else(missing(new), old.array, new.array), new.field)


def of_columns(page: Page, columns: Sequence[tuple[str, Typed]]) -> Page:
    """A typed page with as many rows as `page`, even if it has no columns."""
    if not columns:
        return page.select([])
    schema = pa.schema([values.field.with_name(name) for name, values in columns])
    return pa.RecordBatch.from_arrays([values.array for _, values in columns], schema=schema)


def append(
    page: Page, removed: Sequence[Name] | None, added: Sequence[tuple[str, Values]], failures: Failures
) -> Page:
    """Remove these fields, or with None all of them, and then add others at the top.

    Typed rows may so get two columns of one name. A record's key is overwritten.
    """
    if not pages.is_records(page.schema):
        page = (
            page.select([])
            if removed is None
            else write(page, [(name, Removal()) for name in removed], failures)
        )
        old = [(name, column_values(page, position)) for position, name in enumerate(page.schema.names)]
        return of_columns(page, old + [(name, as_column(values)) for name, values in added])
    changes: list[Change] = [(name, Removal()) for name in removed or ()]
    if removed is None:
        page = records.with_records(page, pa.repeat(EMPTY_MAP, page.num_rows))
    for key, values in added:
        if any(name.path == (key,) for name, _ in changes):  # The order of the keys depends on the first.
            page, changes = write(page, changes, failures), []
        changes.append((Name(key, (key,)), values))
    return write(page, changes, failures) if changes else page


def placed_after(page: Page, count: int, before: Page, name: Name) -> Page:
    """The last `count` typed columns moved to where the field ended in the earlier page. Records stay."""
    if pages.is_records(page.schema):
        return page
    old = page.num_columns - count
    place = old - (before.num_columns - 1 - columns_at(before, name)[0][-1])
    return page.select([*range(place), *range(old, page.num_columns), *range(place, old)])


def json_at(page: Page, position: int, failures: Failures) -> pa.Array:
    """A json column as msgpack, with its nulls kept."""
    text = page.column(position)
    raw = only_where(text.is_valid(), column_values(page, position).raw)
    failures.add_lost(text, raw, NOT_JSON.format(page.schema.field(position).name))
    return raw


def with_json(page: Page, position: int, raw: pa.Array) -> Page:
    return page.set_column(position, page.schema.field(position), records.to_json(raw))


def select(page: Page, names: Sequence[Name], failures: Failures) -> Page:
    """Only these fields, and the maps and arrays on the way to them, in the order that they had."""
    if pages.is_records(page.schema):
        paths = [name.path for name in names]
        return records.with_records(page, trees.select(page.column(RECORD), paths, are_records=True))
    kept: dict[int, list[Path]] = {}
    for name in names:
        positions, rest = columns_at(page, name)
        for position in positions:
            kept.setdefault(position, []).append(rest)
    for position, paths in kept.items():
        if all(paths):
            page = with_json(page, position, trees.select(json_at(page, position, failures), paths))
    return page.select(sorted(kept))
