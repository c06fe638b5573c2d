"""JSONPath: reading one, finding what it matches, and changing that."""

import json
import re
from collections.abc import Callable
from enum import Enum
from functools import reduce
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import pages, records
from forwarder.errors import ConfigError
from forwarder.filters.nested.values import (
    Members,
    arrays_of,
    from_json,
    is_array,
    is_container,
    is_map,
    maps_only,
    not_nil,
)
from forwarder.formats.arrays import only_where

NOT_JSON = "the value of '{}' is not JSON, or is nested too deeply"


class Wildcard(Enum):
    MEMBERS = "*"
    DESCENDANTS = ".."


Step: TypeAlias = str | int | Wildcard
Path: TypeAlias = tuple[Step, ...]
Change: TypeAlias = Callable[[pa.Array, pa.Array], pa.Array]
"""Takes values, none of them null, and the row that each is in. Gives values, none of them null."""

_STEP = re.compile(
    r"""\.?\[\s*(?: (?P<index>-?[0-9]{1,9}) | (?P<all>\*)
                | (?P<quote>['"])(?P<quoted>(?:(?!(?P=quote))[^\\]|\\.)*)(?P=quote) )\s*\]
      | (?P<descend>\.)(?=\.[^.]) | \.(?P<key>[^.\[\]()]+)""",
    re.VERBOSE | re.DOTALL,
)


def parse_path(text: str, *option: str | int) -> Path:
    if not text.startswith("$"):
        raise ConfigError(f"the JSONPath '{text}' must start with $", *option)
    steps: list[Step] = []
    position = 1
    while position < len(text):
        if not (match := _STEP.match(text, position)):
            raise ConfigError(
                f"the JSONPath '{text}' cannot be read from character {position + 1}: it may have keys, "
                "indexes, * and .., but no filters, slices, unions or functions",
                *option,
            )
        position = match.end()
        if match["all"] or match["key"] == "*":
            steps.append(Wildcard.MEMBERS)
        elif match["descend"]:
            steps.append(Wildcard.DESCENDANTS)
        elif match["index"]:
            steps.append(int(match["index"]))
        else:
            steps.append(match["key"] or re.sub(r"\\(.)", r"\1", match["quoted"]))
    return tuple(steps)


def parse_name(name: str, *option: str | int) -> Path:
    """A column's name, or a JSONPath from the row: its first step is a column or a record's key."""
    return parse_path(name, *option) if name.startswith(("$.", "$[")) else (name,)


def columns_at(schema: pa.Schema, path: Path, *option: str | int) -> list[int]:
    """The positions of the columns where a path from the row starts."""
    if not isinstance(name := path[0], str):
        raise ConfigError("a JSONPath must start with the name of a column", *option)
    pages.column_index(schema, name, *option)
    positions = [position for position, field in enumerate(schema) if field.name == name]
    for field in map(schema.field, positions):
        if path[1:] and not pages.is_json(field):
            raise ConfigError(
                f"column '{name}' is {pages.type_name(field)}: a JSONPath needs a json column", *option
            )
    return positions


def all_rows(values: pa.Array) -> pa.Array:
    return pa.arange(0, len(values))


def update(raw: pa.Array, rows: pa.Array, path: Path, change: Change, hide: Change | None = None) -> pa.Array:
    """The values with `change` applied to all that the path matches.

    Of a repeated key on the path only the last value stays, so that none escapes the change.
    A path cannot enter JSON that is held as text: `hide` gets such text if the path's last key is in it.
    """
    if not path:
        return where(raw.is_valid(), raw, rows, change)
    step, rest = path[0], path[1:]
    if hide and (keys := [key for key in path if isinstance(key, str)]):
        raw = where(_is_json_text_with(raw, keys[-1]), raw, rows, hide)

    def under_key(maps: pa.Array, rows: pa.Array) -> pa.Array:
        values = records.lift_raw(maps, str(step))
        return records.put(maps, str(step), update(values, rows, rest, change, hide))

    def in_members(containers: pa.Array, rows: pa.Array, of_maps: bool) -> pa.Array:
        members = Members(containers, of_maps)
        chosen = only_where(members.at(step), members.values) if isinstance(step, int) else members.values
        onward = path if step is Wildcard.DESCENDANTS else rest
        changed = update(chosen, rows.take(members.owners), onward, change, hide)
        return members.replaced(pc.coalesce(changed, members.values))

    if isinstance(step, str):
        return where(is_map(raw), raw, rows, under_key)
    raw = where(is_array(raw), raw, rows, lambda arrays, rows: in_members(arrays, rows, False))
    if isinstance(step, Wildcard):
        raw = where(is_map(raw), raw, rows, lambda maps, rows: in_members(maps, rows, True))
    return update(raw, rows, rest, change) if step is Wildcard.DESCENDANTS else raw


def _is_json_text_with(raw: pa.Array, key: str) -> pa.Array:
    scalars = only_where(pc.invert(is_container(raw)), raw)
    spellings = {f'"{key}":', f'"{key}" :', f'"{key}\\":', f"{json.dumps(key)}:"}
    return reduce(pc.or_, (pc.match_substring(scalars, text) for text in spellings)).fill_null(False)


def where(chosen: pa.Array, raw: pa.Array, rows: pa.Array, change: Change) -> pa.Array:
    """`change` sees only the chosen values, and is not called if there are none."""
    if not chosen.true_count:
        return raw
    if chosen.true_count == len(raw):
        return change(raw, rows)
    return pc.replace_with_mask(raw, chosen, change(raw.filter(chosen), rows.filter(chosen)))


def read(raw: pa.Array, path: Path) -> pa.Array:
    """What the path matches in each value, or null. With a wildcard, an array of all its matches."""
    if any(isinstance(step, Wildcard) for step in path):
        found, rows = _matches(raw, all_rows(raw), path)
        order = pc.sort_indices(rows)
        return only_where(not_nil(raw).is_valid(), arrays_of(found.take(order), rows.take(order), len(raw)))
    for step in path:
        if isinstance(step, int):
            members = Members(raw, of_maps=False)
            chosen = members.at(step)
            raw = members.values.filter(chosen).take(
                pc.index_in(all_rows(raw), members.owners.filter(chosen))
            )
        else:
            raw = records.lift_raw(maps_only(raw), str(step))
    return raw


def _matches(raw: pa.Array, rows: pa.Array, path: Path) -> tuple[pa.Array, pa.Array]:
    if not path or not len(raw):
        return raw, rows
    step, rest = path[0], path[1:]
    if not isinstance(step, Wildcard):
        return _matches(read(raw, (step,)), rows, rest)
    descends = step is Wildcard.DESCENDANTS
    both = Members(raw, of_maps=False), Members(raw, of_maps=True)
    owners = pa.concat_arrays([members.owners for members in both])
    order = pc.sort_indices(owners)
    values = pa.concat_arrays([members.values for members in both]).take(order)
    parts = [_matches(raw, rows, rest)] if descends else []
    parts.append(_matches(values, rows.take(owners.take(order)), path if descends else rest))
    return pa.concat_arrays([part[0] for part in parts]), pa.concat_arrays([part[1] for part in parts])


def edit_json(text: pa.Array, edit: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """A json column, edited as msgpack. Null where it is nested too deeply for that."""
    return records.to_json(edit(from_json(text)))
