"""Where a CSV file's titles end and its header and rows begin."""

from dataclasses import dataclass
from itertools import dropwhile

from forwarder.formats.csv.options import CsvOptions
from forwarder.guess.dialect import Row, usual_width
from forwarder.guess.findings import Findings, shown
from forwarder.guess.header import is_header

_MAX_TITLES = 50
_ROWS_UNDER_HEADER = 100


@dataclass
class Layout:
    skipped: int
    header: list[str] | None
    rows: list[Row]
    width: int


def find_layout(rows: list[Row], dialect: CsvOptions, findings: Findings) -> Layout:
    if dialect.model_fields_set & {"skip_header_lines", "header_line"}:
        return _given_layout(rows, dialect.header_lines)
    split = [row for row in rows if len(row.cells) > 1]
    width = usual_width(split if len(split) > 1 else rows)

    def heads(at: int) -> bool | None:
        below = rows[at + 1 : at + 1 + _ROWS_UNDER_HEADER]
        return is_header(rows[at].cells, [row.cells for row in below if len(row.cells) >= width])

    # A spreadsheet pads its titles to the table's width, so the fullest rows are tried first.
    wide = [at for at, row in enumerate(rows[:_MAX_TITLES]) if len(row.cells) >= width and _filled(row)]
    if width == 1:  # Comments are as wide as such a table.
        uncommented = list(dropwhile(lambda at: rows[at].cells[0].startswith("# "), wide))
        wide = uncommented if uncommented and heads(uncommented[0]) else wide
    full = [at for at in wide if _filled(rows[at]) * 2 > width]
    exact = [at for at in full if len(rows[at].cells) == width]
    filled = [at for at in exact if _filled(rows[at]) == width]
    for at in sorted({*exact[:1], *filled[:1]}) + full[:1] + wide[:1]:
        if _is_padded_title(rows[at]):
            continue
        if heads(at) and not any(heads(above) is False for above in exact if above < at):
            return Layout(rows[at].last_line, rows[at].cells, rows[at + 1 :], len(rows[at].cells))

    start = next((at for at in wide if len(rows[at].cells) == width), 0)
    first, skipped = rows[start], rows[start].line - 1
    if heads(start) is None:
        unclear = rows[filled[0]] if filled and _filled(first) == 1 else first
        findings.doubts.append(
            f"{_quoted(unclear, dialect)} may be a header or data; under `parser`, "
            f"set `skip_header_lines: {unclear.last_line}` if it is a header, "
            f"or `skip_header_lines: {unclear.line - 1}` if it is data"
        )
    elif any(_filled(row) and not row.cells[0].startswith("#") for row in rows[:start]):
        findings.doubts.append(
            f"no header was found, and the lines before {_quoted(first, dialect)} have another number of "
            f"cells; set `skip_header_lines: {skipped}` under `parser` if they are titles, or `delimiter`"
        )
    elif _is_padded_title(first):
        below = rows[full[0]].line - 1 if full else first.last_line
        findings.doubts.append(
            f"{_quoted(first, dialect)} may be a title or data; under `parser`, set "
            f"`skip_header_lines: {below}` to skip titles, or `skip_header_lines: {skipped}`"
        )
    return Layout(skipped, None, rows[start:], width)


def _given_layout(rows: list[Row], skipped: int) -> Layout:
    data = [row for row in rows if row.line > skipped]
    above = [row for row in rows if row.line <= skipped and _filled(row)]
    width = usual_width(data or above[-1:]) or 1
    if above and len(above[-1].cells) >= width and _filled(above[-1]) * 2 >= width:
        return Layout(skipped, above[-1].cells, data, len(above[-1].cells))
    return Layout(skipped, None, data, width)


def _is_padded_title(row: Row) -> bool:
    """Words in the first cell, and nothing in the others."""
    text = row.cells[0].strip()
    return _filled(row) == 1 < len(row.cells) and text[:1].isalpha() and (len(row.cells) > 2 or " " in text)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _quoted(row: Row, dialect: CsvOptions) -> str:
    return f"line {row.line} ({shown(dialect.delimiter.join(row.cells))})"
