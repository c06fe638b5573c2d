"""A CSV file's delimiter, quote and escape: those under which the sample makes the most regular table.

A dialect is the csv parser's options, and is tried with that parser's own tokenizer. The seed's
options are the model's `model_fields_set`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forwarder.formats.csv.lines import LineBreaks
from forwarder.formats.csv.options import CsvOptions
from forwarder.formats.csv.tokenizer import Incomplete, Tokenizer

_DELIMITERS = [",", "\t", "|", ";"]
_TRIAL_LENGTH = 1 << 15
_NUMERIC = re.compile(r" *[-+]?\d[-\d.,/: ]*")


class Row(NamedTuple):
    line: int
    """Counted from 1."""
    last_line: int
    cells: list[str]
    broken: bool
    """Its quotes make no sense, so its cells are only split at the delimiters."""
    quoted_empty: list[int]
    """The positions of cells that are two quotes, which the parser takes as text rather than null."""


def read_rows(text: str, dialect: CsvOptions, whole: bool = True) -> Iterator[Row]:
    """The rows that are not empty lines, with comments and null strings as they stand."""
    breaks = LineBreaks(dialect.line_delimiter_recognized)
    tokenizer = Tokenizer(
        dialect.model_copy(update={"null_string": None, "comment_line_marker": None}), breaks
    )
    data, at, line = text.encode(errors="replace"), 0, 1
    while at < len(data):
        try:
            record = tokenizer.record(data, at, whole)
        except Incomplete:
            return
        last_line = line + breaks.count(data, at, record.end)
        fields = data[at : record.end].split(dialect.delimiter.encode()) if record.problem else record.fields
        if fields:
            cells = [(field or b"").decode() for field in fields]
            empty = [at for at, field in enumerate(fields) if field == b""] if b"" in fields else []
            yield Row(line, last_line, cells, bool(record.problem), empty)
        at, line = record.next, last_line + 1


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells; of equals, the greatest."""
    widths = Counter(len(row.cells) for row in [row for row in rows if not row.broken] or rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def guess_dialect(text: str, seed: CsvOptions) -> CsvOptions:
    given = seed.model_fields_set
    delimiter = seed.delimiter if "delimiter" in given else _guess_delimiter(text, seed)
    candidates = [
        seed.model_copy(
            update={"delimiter": delimiter, "quote": quote, "escape": escape, "trim_if_not_quoted": trim}
        )
        for quote in ([seed.quote] if "quote" in given else _quotes(text, delimiter))
        for escape in ([seed.escape] if "escape" in given else _escapes(text, delimiter, quote))
        for trim in _trims(text, delimiter, quote, seed)
    ]
    return candidates[0] if len(candidates) == 1 else max(candidates, key=lambda dialect: _fit(dialect, text))


def may_trim(seed: CsvOptions) -> bool:
    return "trim_if_not_quoted" not in seed.model_fields_set and not seed.accepts_stray_quotes


def _guess_delimiter(text: str, seed: CsvOptions) -> str:
    def regularity(delimiter: str) -> tuple[int, float, int]:
        trial = {"delimiter": delimiter, "escape": None, "trim_if_not_quoted": True}
        rows = list(read_rows(text[:_TRIAL_LENGTH], seed.model_copy(update=trial)))
        split = [row for row in rows if len(row.cells) > 1]
        width = usual_width(split)
        regular = [row for row in split if len(row.cells) == width]
        # Titles may come first, but from there on most lines must split.
        if not regular or len(split) * 2 <= sum(row.line >= regular[0].line for row in rows):
            return 0, 0, 0
        if len(regular) == 1 < len(rows) and len(split) < len(rows):
            return 0, 0, 0
        # 1,5;2,5 is regular both ways, but only one way leaves no delimiter among words and numbers.
        cells = [cell for row in regular for cell in row.cells]
        clean = sum(bool(_NUMERIC.fullmatch(cell)) or not re.search("[\t|;]", cell) for cell in cells)
        return sum(not row.broken for row in regular) + len(regular), clean / len(cells), width

    return max(_DELIMITERS, key=lambda delimiter: regularity(delimiter) if delimiter in text else (0, 0, 0))


def _quotes(text: str, delimiter: str) -> list[str | None]:
    def encloses(quote: str) -> bool:
        edge = rf"{re.escape(delimiter)}|[\r\n]"
        opens, closes = rf"(?:\A|{edge}) *{quote}", rf"{quote} *(?:\Z|{edge})"
        return quote in text and bool(re.search(opens, text) and re.search(closes, text))

    if encloses("'"):
        return ['"', "'"]
    return [None] if '"' in text and not encloses('"') else ['"']


def _escapes(text: str, delimiter: str, quote: str | None) -> list[str | None]:
    """Those that the sample gives a reason to try, the safest first."""
    if quote is None:
        return [None]
    escapes: list[str | None] = ['"' if quote == '"' else None]
    if quote != '"' and (f'"{quote}' in text or f'"{delimiter}' in text):
        # Embulk names it on this evidence alone. That is harmless only while it drops no character.
        escapes.insert(1 if '""' in text else 0, '"')
    return [*escapes, "\\"] if f"\\{quote}" in text else escapes


def _trims(text: str, delimiter: str, quote: str | None, seed: CsvOptions) -> list[bool]:
    spaced = quote and re.search(f"{re.escape(delimiter)} +{re.escape(quote)}", text)
    return [False, True] if spaced and may_trim(seed) else [seed.trim_if_not_quoted]


def _fit(dialect: CsvOptions, text: str) -> tuple[int, int]:
    """Fewer irregular rows are better, and then fewer cells that are left in quotes."""
    rows = list(read_rows(text, dialect))
    width = usual_width(rows)
    cells = (cell.strip(" ") for row in rows for cell in row.cells)
    return (
        -sum(row.broken or len(row.cells) != width for row in rows),
        -sum(len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"" for cell in cells),
    )
