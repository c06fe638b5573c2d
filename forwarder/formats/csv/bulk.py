"""Regular records to columns of text, by Arrow's reader."""

import codecs
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from forwarder.formats.arrays import only_where, text_bytes
from forwarder.formats.csv.irregular import ArrowDialect
from forwarder.formats.csv.options import NEWLINES, CsvOptions

Span: TypeAlias = tuple[int, int]
_LINE_BREAK = r"\r\n|\r|\n"


class Bulk(NamedTuple):
    """Lines are numbered from 0, in the spans that were read."""

    columns: list[pa.Array]
    lines: pa.Array | None
    """Where each row begins; None if every line is a row."""
    left_out: list[int]
    """The lines that begin records for the tokenizer: of another width, or perhaps blank."""
    line_count: int


class FieldTooLong(Exception):
    """A field may be over the limit, in which case its lines are to be read in another way."""


class BulkReader:
    def __init__(self, options: CsvOptions, dialect: ArrowDialect) -> None:
        self._options = options
        self._dialect = dialect
        self._delimiter = options.delimiter.encode()
        self._ragged = False
        """Whether records of another width have been met. It affects only the speed."""

    def read(self, data: bytes, spans: list[Span], width: int) -> Bulk:
        """Read the records that have `width` fields, in these stretches of whole records."""
        if not spans:
            return Bulk([pa.array([], pa.string())] * width, None, [], 0)
        quoted = bool(self._dialect.quote) and self._dialect.quote in data
        columns, skipped = self._arrow_columns(self._joined(data, spans), width, quoted)
        if quoted:
            longest = [pc.max(pc.binary_length(column)).as_py() or 0 for column in columns]
            longest += [len(row) for row in skipped.values()]
            stretch = len(self._delimiter)  # what one stand-in may stand for
            if max(longest) * stretch > self._options.max_quoted_size_limit:
                raise FieldTooLong
        breaks = {at: count for at, values in enumerate(columns) if quoted and (count := _breaks_in(values))}
        blank = _all_empty(columns)
        columns = [self._finish(values, at in breaks, quoted) for at, values in enumerate(columns)]
        if not skipped and not breaks and blank is None:
            return Bulk(columns, None, [], len(columns[0]))

        lines, left_out, line_count = _first_lines(len(columns[0]), list(breaks.values()), skipped)
        if blank is not None:
            left_out += lines.filter(blank).to_pylist()
            lines, *columns = (values.filter(pc.invert(blank)) for values in [lines, *columns])
        return Bulk(columns, lines, left_out, line_count)

    def _joined(self, data: bytes, spans: list[Span]) -> pa.Buffer:
        """Arrow's own memory, so that its I/O thread can let go of it without the GIL."""
        pieces: list[bytes | memoryview] = []
        if data.startswith(codecs.BOM_UTF8, spans[0][0]):  # Here it is data, and Arrow drops one.
            pieces.append(codecs.BOM_UTF8)
        for start, end in spans:
            if self._delimiter == self._dialect.delimiter:
                pieces.append(memoryview(data)[start:end])
            else:
                pieces.append(data[start:end].replace(self._delimiter, self._dialect.delimiter))
            if not data.endswith(b"\n", start, end):  # A CR and the next span's LF would be one line break.
                pieces.append(b"\n")
        joined = pa.allocate_buffer(sum(map(len, pieces)))
        free = memoryview(joined).cast("B")
        for piece in pieces:
            free[: len(piece)] = piece
            free = free[len(piece) :]
        return joined

    def _arrow_columns(
        self, text: pa.Buffer, width: int, quoted: bool
    ) -> tuple[list[pa.Array], dict[int, bytes]]:
        """The columns, and the records of another width by their position among all records."""
        skipped: dict[int, bytes] = {}

        def skip(row: Any) -> str:
            skipped[row.number - 1] = row.text.encode()
            return "skip"

        names = [str(index) for index in range(width)]
        null = self._options.null_string
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._dialect.delimiter.decode(),
            quote_char=self._dialect.quote.decode() if quoted else False,
            ignore_empty_lines=False,  # so that rows count lines
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[(null or "").encode().replace(self._delimiter, self._dialect.delimiter)],
            strings_can_be_null=True,
            quoted_strings_can_be_null=null is not None,
        )
        # `read_csv` starts a thread for each call, which is slow on a busy machine. `open_csv` does not,
        # but may drop a handler from its I/O thread, and that aborts the process if Python is exiting.
        table = None
        if not self._ragged:
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.open_csv(text, reading, parsing, converting).read_all()
        if table is None:
            self._ragged = True
            parsing.invalid_row_handler = skip
            table = pyarrow.csv.read_csv(text, reading, parsing, converting)
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns], skipped

    def _finish(self, values: pa.Array, multiline: bool, quoted: bool) -> pa.Array:
        options, stand_in = self._options, self._dialect.delimiter
        if quoted and stand_in != self._delimiter and stand_in in text_bytes(values):
            values = pc.replace_substring(values, stand_in, self._delimiter)
        if multiline and options.newline:
            values = pc.replace_substring_regex(values, _LINE_BREAK, NEWLINES[options.newline])
        if options.trim_if_not_quoted and b" " in text_bytes(values):
            trimmed = pc.ascii_trim(values, " ")
            is_value = pc.or_(pc.not_equal(trimmed, options.null_string or ""), pc.equal(trimmed, values))
            values = only_where(is_value, trimmed)
        return values


def _breaks_in(values: pa.Array) -> pa.Array | None:
    """How many line breaks each value holds; None if there are none."""
    data = text_bytes(values)
    if b"\r" in data:
        return pc.count_substring_regex(values, _LINE_BREAK).fill_null(0)
    return pc.count_substring(values, "\n").fill_null(0) if b"\n" in data else None


def _all_empty(columns: list[pa.Array]) -> pa.Array | None:
    """Arrow reads a blank line as a row of empty fields. These are all such rows; None if there are none."""
    empty = None
    for values in columns:
        here = pc.invert(pc.binary_length(values).cast(pa.bool_())).fill_null(True)
        empty = here if empty is None else pc.and_(empty, here)
        if not empty.true_count:
            return None
    return empty


def _first_lines(
    rows: int, breaks: list[pa.Array], skipped: dict[int, bytes]
) -> tuple[pa.Array, list[int], int]:
    """The first line of each row and of each skipped record, and the number of lines."""
    heights = reduce(pc.add, breaks, pa.repeat(1, rows))
    is_skipped = flags(rows + len(skipped), list(skipped))
    is_row = pc.invert(is_skipped)
    skipped_heights = pa.array([len((row + b".").splitlines()) for row in skipped.values()], pa.int64())
    heights = pc.replace_with_mask(pa.repeat(0, len(is_row)), is_row, heights)
    heights = pc.replace_with_mask(heights, is_skipped, skipped_heights)
    ends = pc.cumulative_sum(heights)
    starts = pc.subtract(ends, heights)
    return starts.filter(is_row), starts.filter(is_skipped).to_pylist(), ends[-1].as_py()


def flags(length: int, positions: list[int]) -> pa.Array:
    """Booleans that are true at these positions."""
    marks = bytearray(length)
    for position in positions:
        marks[position] = 1
    return pa.Array.from_buffers(pa.uint8(), length, [None, pa.py_buffer(marks)]).cast(pa.bool_())
