"""A commit as it is stored: all that is needed to reach its destinations again, but no secret."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import pyarrow as pa
from pydantic import SecretStr

from forwarder.contract import Json, Plugin
from forwarder.engine.pipeline import Destination
from forwarder.errors import ConfigError, ForwarderError
from forwarder.registry import load_plugin, plugin_type

_HIDDEN = str(SecretStr("hidden"))
_CREDENTIALS = {"user", "username", "auth_method", "access_key_id", "profile_file", "profile_name", "tls"}
"""Not secret, but changed along with secrets."""


Phase: TypeAlias = Literal["open", "preparing", "prepared", "decided", "aborting"]


@dataclass
class Record:
    id: str
    started_at: float
    task_count: int
    hosted: bool
    partial: bool
    tag: str | None
    via: list[str]
    destinations: list[Json]
    note: Json
    """The owner's, stored with the rest."""
    phase: Phase = "open"
    reports: dict[str, list[Json]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    shares: list[Json] = field(default_factory=list)
    committed: list[str] = field(default_factory=list)
    settled: list[str] = field(default_factory=list)
    """Released, undone or abandoned: nothing is left to do there."""


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def record(destination: Destination) -> Json:
    return {
        "name": destination.name,
        "out": _redacted(destination.type, destination.output),
        "schema": encode_schema(destination.schema),
        "in_copy": destination.copy is not None,
        "via": list(destination.via),
    }


def same_places(these: Sequence[Json], those: Sequence[Json]) -> bool:
    """Whether two lists of recorded destinations differ in nothing but credentials."""

    def places(entries: Sequence[Json]) -> list[Json]:
        return [entry | {"out": _without(entry["out"], _credentials(entry["out"]))} for entry in entries]

    return places(these) == places(those)


def restore(recorded: Json, today: Sequence[Json]) -> Destination:
    """The recorded destination, with the credentials that it has in today's `out` sections."""
    section: Json = recorded["out"]
    if (current := _successor(section, today)) is not None:
        known, given = current
        credentials = _credentials(section) | _credentials(known)
        section = _without(section, credentials) | {key: given[key] for key in credentials & given.keys()}
    if _has_secret(section):
        raise ForwarderError(
            "its secrets are not stored, and today's config has no output like it; put that output back"
        )
    output = load_plugin("output", section)
    schema = decode_schema(recorded["schema"])
    return Destination(recorded["name"], section["type"], output, schema, section, via=tuple(recorded["via"]))


def out_sections(config: Any) -> Iterator[Json]:
    """Every `out` section anywhere in a config, without needing the rest of it to be valid."""
    if isinstance(config, list):
        for item in config:
            yield from out_sections(item)
    elif isinstance(config, dict):
        children = config.get("outputs")
        for section in [config.get("out"), *(children if isinstance(children, list) else [])]:
            if isinstance(section, dict):
                yield {key: value for key, value in section.items() if key != "name"}
        yield from out_sections(list(config.values()))


def without_credentials(plugin: Plugin) -> Json:
    options = _redacted("", plugin)
    return _without(options, _credentials(options))


def _redacted(type: str, plugin: Plugin) -> Json:
    return {"type": type, **plugin.options.model_dump(mode="json", by_alias=True, exclude_unset=True)}


def _successor(section: Json, today: Sequence[Json]) -> tuple[Json, Json] | None:
    """Today's section, redacted and as given, that is most like the recorded one: its server counts first."""
    candidates = []
    for given in today:
        with suppress(ConfigError):
            if plugin_type(given) == section["type"]:
                candidates.append((_redacted(section["type"], load_plugin("output", given)), given))

    def likeness(candidate: tuple[Json, Json]) -> tuple[int, int]:
        same = {key for key, value in section.items() if candidate[0].get(key) == value}
        return len(same & {"host", "port", "servers", "endpoint", "url", "project"}), len(same)

    return max(candidates, key=likeness, default=None)


def _credentials(section: Json) -> set[str]:
    return {key for key, value in section.items() if key in _CREDENTIALS or _has_secret(value)}


def _without(section: Json, keys: set[str]) -> Json:
    return {key: value for key, value in section.items() if key not in keys}


def _has_secret(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_secret, value.values() if isinstance(value, dict) else value))
    return bool(value == _HIDDEN)
