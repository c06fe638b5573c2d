"""The json and jsonl parsers' options, from a sample."""

import io
import re
from contextlib import suppress

import msgspec

from forwarder.contract import Json
from forwarder.errors import DataError
from forwarder.formats.json.documents import Documents
from forwarder.formats.json.values import decode_members
from forwarder.guess.columns import TextColumn, guess_times
from forwarder.guess.findings import Findings
from forwarder.guess.numbers import fits_double

_MAX_COLUMNS = 1000


def looks_like_json(text: str) -> bool:
    """Whether an object begins it, perhaps in an array, after any comments or a Markdown fence."""
    return bool(re.match(r'(?:\s*(?://|#|```).*\n)*\s*(?:\[\s*)?\{\s*["\']', text))


def guess_json(text: str, whole: bool, seed: Json, findings: Findings) -> Json:
    """Empty if the sample holds no JSON objects."""
    if not text.lstrip().startswith(("{", "[")) and not looks_like_json(text) and "type" not in seed:
        return {}
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    records = _objects(lines)
    options: Json = {"type": "jsonl"}
    if len(records) * 2 <= len(lines) and seed.get("type") != "jsonl":
        options = {"type": "json"} | ({"flatten_json_array": True} if text.lstrip().startswith("[") else {})
        reader = Documents(io.StringIO(text), "")
        found = []
        with suppress(DataError):  # The sample may end inside a record.
            for line, document, _ in reader.elements([]) if len(options) > 1 else reader.documents():
                found.append((line, document))
        records = _objects(found)
        if not records and text.lstrip()[1:].lstrip().startswith(('"', "{", "]")) and not whole:
            findings.remarks.append("the first JSON document is larger than the sample; see `root`")
            return options
        if not records and "".join(text.split()) == "[]":
            return options
    if not records:
        return {}

    members: dict[str, dict[str, int]] = {}
    for line, record in records:
        for key, raw in record.items():
            members.setdefault(key, {}).setdefault(bytes(raw).decode(), line)
    if not 0 < len(members) <= _MAX_COLUMNS:
        return options | {"columns": [{"name": "record", "type": "json", "element_at": ""}]}
    times = guess_times([_strings(key, values) for key, values in members.items()], seed, findings)
    columns = [
        {"name": key, **(time or {"type": _type(set(values) - {"null"})})}
        for (key, values), time in zip(members.items(), times, strict=True)
    ]
    # A key that first occurs after the sample must not vanish unnoticed.
    return options | {"allow_extra_columns": False, "columns": columns}


def _objects(documents: list[tuple[int, str]]) -> list[tuple[int, dict[str, msgspec.Raw]]]:
    members, _ = decode_members([text for _, text in documents])
    return [(line, found) for (line, _), found in zip(documents, members, strict=True) if found is not None]


def _strings(key: str, values: dict[str, int]) -> TextColumn:
    """The values if all are strings that could be times, and otherwise none."""
    if any(text[0] != '"' and text != "null" for text in values):
        return TextColumn(key, {})
    lines = {msgspec.json.decode(text): line for text, line in values.items() if text != "null"}
    return TextColumn(key, {} if any(not text or text.isdigit() for text in lines) else lines)


def _type(values: set[str]) -> str:
    if all(text[0] == '"' for text in values):
        return "string"
    if values <= {"true", "false"}:
        return "boolean"
    if all(text.lstrip("-").isdigit() for text in values):
        return "long" if all(len(text) < 21 and -(2**63) <= int(text) < 2**63 for text in values) else "json"
    if all(text[0] in "-0123456789" and len(text) < 400 and fits_double(text) for text in values):
        return "double"
    return "json"
