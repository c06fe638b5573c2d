"""Finding the records that Arrow's reader would read differently from the tokenizer."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.formats.csv.lines import LineIndex
from forwarder.formats.csv.options import CsvOptions

_STAND_IN = b"\x1f"
_VALID_UTF8 = re.compile(
    rb"(?:[\x00-\x7f]++|[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{2})*+"
)
_OTHER_BREAKS = {None: [], "LF": [b"\r"], "CR": [b"\n"], "CRLF": [b"\r(?!\n)", b"\n(?<!\r\n)"]}


class ArrowDialect:
    """The part of a file's dialect that Arrow can read, and the signs of all the rest."""

    def __init__(self, options: CsvOptions) -> None:
        delimiter, quote = options.delimiter.encode(), (options.quote or "").encode()
        self.delimiter = delimiter if len(delimiter) == 1 and delimiter != b"\0" else _STAND_IN
        """Arrow takes one byte. Any other delimiter is replaced by a stand-in."""
        self.quote = quote if len(quote) == 1 and quote not in b"\0 " + _STAND_IN else b""

        # Each sign is a pattern and a byte that it needs, whose absence is much faster to establish.
        signs = [(b"\0", b"\0")] if delimiter != b"\0" else []  # Arrow's word-wise scan stops at NUL.
        signs += [(pattern[:1], pattern) for pattern in _OTHER_BREAKS[options.line_delimiter_recognized]]
        if self.delimiter != delimiter:
            signs.append((_STAND_IN, _STAND_IN))
        if quote != self.quote:
            signs.append((quote[:1], re.escape(quote)))
        if marker := (options.comment_line_marker or "").encode():
            signs.append((marker[:1], rb"%b(?<![^\r\n]%b)" % (re.escape(marker), re.escape(marker))))
        self.signs = [(byte, re.compile(pattern)) for byte, pattern in signs]

        self.escape_signs: list[tuple[bytes, re.Pattern[bytes]]] = []
        if self.quote and options.escape not in (None, options.quote):
            escape = (options.escape or "").encode()
            pattern = b"%b(?:%b|%b)" % (re.escape(escape), re.escape(escape), re.escape(quote))
            self.escape_signs.append((escape[:1], re.compile(pattern)))
        self.regular_quotes = _regular_quotes(options) if self.quote else None
        self._standard = self.delimiter == delimiter and not (
            options.trim_if_not_quoted or options.accepts_stray_quotes
        )

    def all_quotes_are_regular(self, data: bytes) -> bool:
        """A quick proof for a whole block, without the GIL. False decides nothing.

        Quotes open and close in turn. One that opens must follow a field's end or a quote, and one
        that closes must precede the same.
        """
        if not self._standard or data.endswith(self.quote):
            return False
        codes = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
        is_quote = pc.equal(codes, pa.scalar(self.quote[0], pa.uint8()))
        before = _as_bytes(codes[:-1].filter(is_quote[1:]))
        before = b"\n" + before if data.startswith(self.quote) else before
        after = _as_bytes(codes[1:].filter(is_quote[:-1]))
        strangers = (before[::2] + after[1::2]).translate(None, b"\r\n" + self.delimiter + self.quote)
        return len(after) % 2 == 0 and not strangers


def _as_bytes(codes: pa.Array) -> bytes:
    return bytes(codes.buffers()[1][: len(codes)]) if len(codes) else b""


def _regular_quotes(options: CsvOptions) -> re.Pattern[bytes]:
    """Matches as far as every quote opens a field, closes one, or is doubled inside one."""
    quote, delimiter = re.escape(options.quote or ""), re.escape(options.delimiter)
    after_delimiter = f"(?<={delimiter}{quote})"
    if len(options.delimiter) > 1:  # In |||" with the delimiter ||, the quote does not begin a field.
        after_delimiter += "".join(
            f"(?<!{re.escape(character)}{delimiter}{quote})" for character in set(options.delimiter)
        )
    content = f"[^{quote}]*+"
    if not options.accepts_stray_quotes:
        content += f"(?:{quote}{quote}[^{quote}]*+)*+"
    if options.trim_if_not_quoted:  # Arrow's values are all trimmed, so these must have nothing to lose.
        content = f"(?! ){content}(?<! )"
    field = rf"{quote}(?:{after_delimiter}|(?<![^\r\n]{quote})){content}{quote}(?={delimiter}|[\r\n])"
    return re.compile(f"[^{quote}]*+(?:{field}[^{quote}]*+)*+".encode())


class IrregularRecords:
    """Searches one block, from its start to its end."""

    def __init__(self, dialect: ArrowDialect, data: bytes, lines: LineIndex) -> None:
        self._dialect = dialect
        self._data = data
        self._lines = lines
        self._last_quote = data.rfind(dialect.quote) if dialect.quote else -1
        signs = dialect.signs + (dialect.escape_signs if self._last_quote >= 0 else [])
        self._sign_at = {pattern: -1 for byte, pattern in signs if byte in data}
        self._invalid_at = len(data) if _is_utf8(data) else -1

    def next(self, start: int) -> int:
        """Where the first irregular record begins, from the record at `start` on; else the block's end."""
        data, quote = self._data, self._dialect.quote
        stop = self._next_sign(start)
        if self._dialect.regular_quotes and (first := data.find(quote, start, stop)) >= 0:
            if (start, stop) == (0, len(data)) and self._dialect.all_quotes_are_regular(data):
                return stop
            limit = min(stop, self._last_quote + 64)
            reached = _match_end(self._dialect.regular_quotes, data, first, limit)
            stop = reached if reached < limit else stop
        if stop == len(data):
            return stop
        # `stop` is outside quotes, so a line begins a record if an even number of quotes lie between.
        line, quotes = self._lines.number_at(stop), 0
        while True:
            line_start = self._lines.start_of(line)
            quotes += data.count(quote, line_start, stop) if quote else 0
            if quotes % 2 == 0:
                return line_start
            line, stop = line - 1, line_start

    def _next_sign(self, start: int) -> int:
        for pattern, offset in self._sign_at.items():
            if offset < start:
                found = pattern.search(self._data, start)
                self._sign_at[pattern] = found.start() if found else len(self._data)
        if self._invalid_at < start:
            self._invalid_at = _match_end(_VALID_UTF8, self._data, start, len(self._data))
        return min([self._invalid_at, *self._sign_at.values()])


def _match_end(pattern: re.Pattern[bytes], data: bytes, start: int, limit: int) -> int:
    match = pattern.match(data, start, limit)
    assert match is not None
    return match.end()


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        pa.array([data], pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True
