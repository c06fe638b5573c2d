"""A CSV file's delimiter, quote and escape: those under which the sample makes the most regular table."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from forwarder.contract import Json

_DELIMITERS = [",", "\t", "|", ";"]
_TRIAL_LENGTH = 1 << 15
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_NUMERIC = re.compile(r" *[-+]?\d[-\d.,/: ]*")


class Row(NamedTuple):
    line: int
    """Counted from 1."""
    last_line: int
    cells: list[str]
    quoted: int = 0
    """How many cells were in quotes."""
    broken: bool = False


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None
    escape: str | None

    def rows(self, text: str) -> Iterator[Row]:
        """The rows that are not empty lines. It is lenient, as it must also make sense of titles."""
        field = self._field()
        at, line = 0, 1
        while at < len(text) and (plain := _LINE.match(text, at)):
            row, end = Row(line, line, plain[1].split(self.delimiter)), plain.end()
            if self.quote and self.quote in plain[1]:
                row, end = self._quoted_row(field, text, at, line) or (row._replace(broken=True), end)
            if plain[1]:
                yield row
            at, line = end, row.last_line + 1

    def _field(self) -> re.Pattern[str]:
        delimiter, quote = re.escape(self.delimiter), re.escape(self.quote or '"')
        escape = re.escape(self.escape or self.quote or '"')
        pairs = quote * 2 if escape == quote else f"{quote * 2}|{escape}[{quote}{escape}]?"
        quoted = rf" *{quote}((?:[^{quote}{escape}]++|{pairs})*+){quote} *"
        return re.compile(rf"(?:{quoted}|(?! *{quote})([^\r\n]*?))(?:({delimiter})|\r\n|\r|\n|\Z)")

    def _quoted_row(self, field: re.Pattern[str], text: str, at: int, line: int) -> tuple[Row, int] | None:
        cells, quoted, last_line = [], 0, line
        while match := field.match(text, at):
            inside, bare, delimiter = match.groups()
            if inside is not None:
                quoted += 1
                last_line += inside.count("\n") + inside.count("\r") - inside.count("\r\n")
            cells.append(bare if inside is None else self._unescaped(inside))
            at = match.end()
            if not delimiter:
                return Row(line, last_line, cells, quoted), at
        return None

    def _unescaped(self, text: str) -> str:
        quote, escape = self.quote or "", self.escape or self.quote or ""
        if quote not in text and escape not in text:
            return text
        quote, escape = re.escape(quote), re.escape(escape)
        return re.sub(f"{quote}({quote})|{escape}([{quote}{escape}])", r"\1\2", text)


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; of equals, the greatest."""
    widths = Counter(len(row.cells) for row in rows if not row.broken)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def guess_dialect(text: str, seed: Json) -> Dialect:
    delimiter = str(seed.get("delimiter") or _guess_delimiter(text[:_TRIAL_LENGTH], seed))
    quotes = (
        [_given_quote(seed)] if "quote" in seed else ['"', *("'" if _encloses(text, delimiter, "'") else "")]
    )
    if "quote" not in seed and quotes == ['"'] and '"' in text and not _encloses(text, delimiter, '"'):
        return Dialect(delimiter, None, None)
    candidates = [
        Dialect(delimiter, quote, escape)
        for quote in quotes
        for escape in _escapes(text, delimiter, quote, seed)
    ]
    return candidates[0] if len(candidates) == 1 else max(candidates, key=lambda dialect: _fit(dialect, text))


def _given_quote(seed: Json) -> str | None:
    quote = seed.get("quote", '"')
    return None if quote is None else str(quote)[:1] or '"'


def _guess_delimiter(text: str, seed: Json) -> str:
    def regularity(delimiter: str) -> tuple[int, float, int]:
        rows = list(Dialect(delimiter, _given_quote(seed), None).rows(text))
        split = [row for row in rows if len(row.cells) > 1]
        width = usual_width(split) or usual_width([row._replace(broken=False) for row in split])
        regular = [row for row in split if len(row.cells) == width]
        # Titles may come first, but from there on most lines must split alike.
        rest = [row for row in rows if regular and row.line >= regular[0].line]
        if len(regular) < min(2, len(rows)) or len(split) * 2 <= len(rest) or not regular:
            return 0, 0, 0
        # 1,5;2,5 is regular both ways, but only one way leaves no delimiter among words and numbers.
        cells = [cell for row in regular for cell in row.cells]
        clean = sum(bool(_NUMERIC.fullmatch(cell)) or not re.search("[\t|;]", cell) for cell in cells)
        return sum(not row.broken for row in regular) + len(regular), clean / len(cells), width

    return max(_DELIMITERS, key=regularity)


def _encloses(text: str, delimiter: str, quote: str) -> bool:
    """Whether a field seems to begin with the quote, and one to end with it."""
    edge = rf"{re.escape(delimiter)}|[\r\n]"
    return bool(re.search(rf"(?:\A|{edge}) *{quote}", text) and re.search(rf"{quote} *(?:\Z|{edge})", text))


def _escapes(text: str, delimiter: str, quote: str | None, seed: Json) -> list[str | None]:
    """Those that the sample gives a reason to try, the safest first."""
    if quote is None or "escape" in seed:
        return [str(seed.get("escape") or "")[:1] or None]
    escapes: list[str | None] = ['"' if quote == '"' else None]
    if quote != '"' and (f'"{quote}' in text or f'"{delimiter}' in text):
        # Embulk names it on this evidence alone. That is harmless only while it drops no character.
        escapes.insert(1 if '""' in text else 0, '"')
    return [*escapes, "\\"] if f"\\{quote}" in text else escapes


def _fit(dialect: Dialect, text: str) -> tuple[int, int]:
    rows = list(dialect.rows(text))
    width = usual_width(rows)
    return -sum(row.broken or len(row.cells) != width for row in rows), sum(row.quoted for row in rows)
