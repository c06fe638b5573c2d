"""The csv parser's options, from a sample."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from forwarder.contract import Json
from forwarder.guess.columns import TextColumn, guess_columns, guess_marks
from forwarder.guess.dialect import Dialect, Row, guess_dialect, usual_width
from forwarder.guess.findings import Findings, shown
from forwarder.guess.header import NULL_STRINGS, is_header
from forwarder.guess.numbers import Marks

_MAX_TITLES = 50
_ROWS_UNDER_HEADER = 100
_COMMENT_MARKERS = ["#", "//"]


@dataclass
class _Table:
    skipped: int
    header: list[str] | None
    rows: list[Row]
    width: int


def guess_csv(text: str, whole: bool, seed: Json, findings: Findings, all_strings: bool = False) -> Json:
    """Empty if the sample is no table."""
    dialect = guess_dialect(text, seed)
    rows = list(dialect.rows(text))
    if "STRAY" in str(seed.get("quotes_in_quoted_fields")):
        rows = [row._replace(broken=False) for row in rows]
    broken = [row for row in rows if row.broken]
    if not whole and broken and len(rows) > 1 and broken[-1].line > rows[-1].line * 0.9:
        rows = [row for row in rows if row.line < broken[-1].line]  # The sample may end inside quotes.
    if len(broken) * 2 >= len(rows):
        findings.doubts.append(
            f"most rows, from line {broken[0].line} on, have a quote that is not escaped or not closed; "
            "under `parser`, set `quote: null` or "
            "`quotes_in_quoted_fields: ACCEPT_STRAY_QUOTES_ASSUMING_NO_DELIMITERS_IN_FIELDS`"
        )
        return {}

    options: Json = {"type": "csv", "delimiter": dialect.delimiter, "quote": dialect.quote}
    if dialect.quote:
        options["escape"] = dialect.escape
    marker = seed["comment_line_marker"] if "comment_line_marker" in seed else _comment_marker(rows)
    if marker:
        rows = [row for row in rows if not row.cells[0].startswith(str(marker))] or rows
    table = _find_table(rows, seed, dialect, findings)
    data = _regular_rows(table, seed, findings)
    null = seed["null_string"] if "null_string" in seed else _null_string(data)
    options |= {
        name: value for name, value in (("null_string", null), ("comment_line_marker", marker)) if value
    }

    names = [(table.header or [""] * table.width)[at].strip() or f"c{at}" for at in range(table.width)]
    trim = seed.get("trim_if_not_quoted")
    if trim is None:
        trim = _needs_trimming(text, dialect, names, data, null, seed)
    columns = _text_columns(names, data, null, bool(trim))
    options |= {"trim_if_not_quoted": trim, "skip_header_lines": table.skipped}
    options |= {"allow_extra_columns": False, "allow_optional_columns": False}
    if all_strings:
        return options | {"columns": [{"name": name, "type": "string"} for name in names]}
    marks = guess_marks(columns, seed, dialect.delimiter, findings)
    if marks and marks.decimal != ".":
        options["decimal_mark"] = marks.decimal
    if marks and marks.thousands:
        options["thousands_separator"] = marks.thousands
    options["columns"] = guess_columns(columns, seed, marks, findings)
    if null:
        _spare_empty_cells(options, data, findings)
    return options


def header_of(text: str, options: Json) -> list[str] | None:
    """The cells of the last line that these options skip."""
    dialect = Dialect(str(options["delimiter"]), options["quote"], options.get("escape"))
    for row in dialect.rows(text):
        if row.last_line >= int(options["skip_header_lines"]):
            return (
                [cell.strip() for cell in row.cells]
                if row.line <= int(options["skip_header_lines"])
                else None
            )
    return None


def _comment_marker(rows: list[Row]) -> str | None:
    """A line with as many cells as the rest may be data, such as #1234, so it is never a comment."""
    for marker in _COMMENT_MARKERS:
        plain = [row for row in rows if not row.cells[0].startswith(marker)]
        marked = [row for row in rows if row.cells[0].startswith(marker)]
        width = usual_width(plain)
        among_rows = plain and marked and marked[-1].line > plain[0].line
        if among_rows and all(len(row.cells) != width and not row.quoted for row in marked):
            return marker
    return None


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _find_table(rows: list[Row], seed: Json, dialect: Dialect, findings: Findings) -> _Table:
    rows = [row for row in rows if not row.broken or row.line > _MAX_TITLES] or rows
    split = [row for row in rows if len(row.cells) > 1]
    given = seed.get("skip_header_lines", {True: 1, False: 0}.get(seed.get("header_line")))  # type: ignore[arg-type]
    if given is not None:
        return _given_table(rows, int(given))
    width = usual_width(split if len(split) > 1 else rows)

    def heads(at: int) -> bool | None:
        below = rows[at + 1 : at + 1 + _ROWS_UNDER_HEADER]
        return is_header(rows[at].cells, [row.cells for row in below if len(row.cells) >= width])

    # A spreadsheet pads its titles to the table's width, so a header is also the first full row.
    wide = [at for at, row in enumerate(rows[:_MAX_TITLES]) if len(row.cells) >= width and _filled(row)]
    full = [at for at in wide if _filled(rows[at]) * 2 > width]
    exact = [at for at in full if len(rows[at].cells) == width]
    filled = [at for at in exact if _filled(rows[at]) == width]
    for at in dict.fromkeys(filled[:1] + exact[:1] + full[:1] + wide[:1]):
        if heads(at) and not any(heads(above) is False for above in full if above < at and above in filled):
            return _Table(rows[at].last_line, rows[at].cells, rows[at + 1 :], len(rows[at].cells))

    start = next((at for at in wide if len(rows[at].cells) == width), 0)
    first, skipped = rows[start], rows[start].line - 1
    text = shown(dialect.delimiter.join(first.cells))
    if heads(start) is None:
        findings.doubts.append(
            f"line {first.line} ({text}) may be a header or data; set `skip_header_lines: {first.last_line}` "
            f"under `parser` if it is a header, or `skip_header_lines: {skipped}` if it is data"
        )
    elif any(_filled(row) and not row.cells[0].startswith("#") for row in rows[:start]):
        findings.doubts.append(
            f"no header was found, and the lines before line {first.line} ({text}) have another number of "
            f"cells; set `skip_header_lines: {skipped}` under `parser` if they are titles, or `delimiter`"
        )
    return _Table(skipped, None, rows[start:], width)


def _given_table(rows: list[Row], skipped: int) -> _Table:
    data = [row for row in rows if row.line > skipped]
    above = [row.cells for row in rows if row.line <= skipped and _filled(row)]
    width = usual_width(data) or len(above[-1] if above else "?")
    has_header = above and len(above[-1]) >= width and sum(map(bool, above[-1])) * 2 >= width
    return (
        _Table(skipped, above[-1], data, len(above[-1])) if has_header else _Table(skipped, None, data, width)
    )


def _regular_rows(table: _Table, seed: Json, findings: Findings) -> list[Row]:
    regular = []
    refused: dict[str, Row] = {}
    for row in table.rows:
        option = "allow_extra_columns" if len(row.cells) > table.width else "allow_optional_columns"
        if len(row.cells) != table.width and not row.broken and not seed.get(option):
            refused.setdefault(option, row)
        elif not row.broken and row.cells != table.header:
            regular.append(row)
    for option, row in refused.items():
        findings.remarks.append(
            f"line {row.line} has {len(row.cells)} cells, not {table.width}; "
            f"such rows are rejected unless `{option}` is true"
        )
    return regular


def _null_string(rows: Sequence[Row]) -> str | None:
    counts = Counter(cell for row in rows for cell in row.cells if cell in NULL_STRINGS)
    return max(NULL_STRINGS, key=counts.__getitem__) if counts else None


def _text_columns(names: Sequence[str], rows: Sequence[Row], null: object, trim: bool) -> list[TextColumn]:
    columns = [TextColumn(name, {}) for name in names]
    for row in rows:
        for column, cell in zip(columns, row.cells, strict=False):
            if (value := cell.strip(" ") if trim else cell) and value != null:
                column.lines.setdefault(value, row.line)
    return columns


def _needs_trimming(
    text: str, dialect: Dialect, names: Sequence[str], rows: Sequence[Row], null: object, seed: Json
) -> bool:
    if dialect.quote and re.search(f"{re.escape(dialect.delimiter)} +{re.escape(dialect.quote)}", text):
        spaced = Dialect(dialect.delimiter + " ", dialect.quote, dialect.escape)
        if any(row.quoted and len(row.cells) == len(names) > 1 for row in spaced.rows(text)):
            return True
    rows = [row for row in rows if not row.quoted] or rows
    if not any(cell != cell.strip(" ") for row in rows for cell in row.cells):
        return False
    trimmed, untrimmed = (
        guess_columns(_text_columns(names, rows, null, trim), seed, Marks(), Findings())
        for trim in (True, False)
    )
    return trimmed != untrimmed


def _spare_empty_cells(options: Json, rows: Sequence[Row], findings: Findings) -> None:
    """With a `null_string`, an empty cell is text, which only a string column takes."""
    for at, column in enumerate(options["columns"]):
        if column["type"] != "string" and any(row.cells[at : at + 1] == [""] for row in rows):
            options["columns"][at] = {"name": column["name"], "type": "string"}
            findings.remarks.append(
                f"column {shown(column['name'])} stays a string: it has empty cells, "
                f"but in this file null is {shown(str(options['null_string']))}"
            )
