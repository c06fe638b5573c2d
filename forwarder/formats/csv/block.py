"""A block of lines to columns: in bulk where that is right, and a record at a time elsewhere."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.formats.csv.bulk import BulkReader, FieldTooLong, Span, flags
from forwarder.formats.csv.irregular import ArrowDialect, IrregularRecords
from forwarder.formats.csv.lines import LineBreaks, LineIndex
from forwarder.formats.csv.options import CsvOptions
from forwarder.formats.csv.plain import PlainReader
from forwarder.formats.csv.tokenizer import Incomplete, Record, Tokenizer


class Rows(NamedTuple):
    columns: list[pa.Array]
    """Text, or numbers that are converted already."""
    lines: pa.Array | None
    """Where each row begins; None if every line of the block is one of these rows."""


@dataclass
class Block:
    """Lines are numbered from 0."""

    parts: list[Rows]
    """Those read in bulk, and then any that the tokenizer read."""
    problems: dict[int, str]
    """Why the record that begins at a line is no row."""
    line_count: int
    unused: bytes
    """The beginning of a record that goes on in the next block."""
    index: LineIndex


class _Division(NamedTuple):
    regular: list[Span]
    records: dict[int, Record]
    """The irregular ones, by their first line."""
    taken_lines: list[int]
    """All the lines of those."""
    end: int


class BlockReader:
    def __init__(self, options: CsvOptions, breaks: LineBreaks, tokenizer: Tokenizer) -> None:
        self._options = options
        self._breaks = breaks
        self._tokenizer = tokenizer
        self._dialect = ArrowDialect(options)
        self._plain = PlainReader(options, tokenizer)
        self._bulk = BulkReader(options, self._dialect)
        self._width = len(options.columns)

    def read(self, data: bytes, final: bool) -> Block:
        index = LineIndex(data, self._breaks)
        if plain := self._plain.read(data, final):
            line_count = len(plain.columns[0]) + len(plain.others)
            block = Block([Rows(plain.columns, plain.lines)], {}, line_count, b"", index)
            self._add(block, plain.others)
            return block
        try:
            return self._read(data, final, index, IrregularRecords(self._dialect, data, index))
        except FieldTooLong:
            return self._read(data, final, index, None)

    def _read(self, data: bytes, final: bool, index: LineIndex, irregular: IrregularRecords | None) -> Block:
        regular, records, taken_lines, end = self._divide(data, final, index, irregular)
        columns, lines, left_out, line_count = self._bulk.read(data, regular, self._usual_width(data))
        rows = len(columns[0])
        columns = columns[: self._width] + [pa.nulls(rows, pa.string())] * (self._width - len(columns))
        line_count += len(taken_lines)
        if records:  # The bulk reader's line numbers leave out the lines that it was not given.
            given = pc.indices_nonzero(pc.invert(flags(line_count, taken_lines))).cast(pa.int64())
            lines = given if lines is None else given.take(lines)
            left_out = given.take(pa.array(left_out, pa.int64())).to_pylist()
        for line in left_out:
            records[line] = self._tokenizer.record(data, index.start_of(line), final)
        block = Block([Rows(columns, lines)], {}, line_count, data[end:], index)
        self._add(block, records)
        return block

    def _divide(
        self, data: bytes, final: bool, index: LineIndex, irregular: IrregularRecords | None
    ) -> _Division:
        """Take the irregular records out. With no search for them, all are."""
        spans: list[Span] = []
        records: dict[int, Record] = {}
        taken_lines: list[int] = []
        position = 0
        while position < len(data):
            start = irregular.next(position) if irregular else position
            spans += [(position, start)] if start > position else []
            position = start
            if start == len(data):
                break
            try:
                record = self._tokenizer.record(data, start, final)
            except Incomplete:
                break
            line = index.number_at(start)
            records[line] = record
            taken_lines += range(line, index.number_at(record.end) + 1)
            position = record.next
        return _Division(spans, records, taken_lines, position)

    def _usual_width(self, data: bytes) -> int:
        """Where rows may be shorter or longer, often all are."""
        position, widths = 0, [self._width]
        if self._options.allow_optional_columns or self._options.allow_extra_columns:
            while position < len(data) and len(widths) < 16:
                record = self._tokenizer.record(data, position, final=True)
                width, position = len(record.fields), record.next
                widths.append(width if width and self._fits(width) else self._width)
        return max(widths, key=widths.count)

    def _fits(self, width: int) -> bool:
        if width < self._width:
            return self._options.allow_optional_columns
        return width == self._width or self._options.allow_extra_columns

    def _add(self, block: Block, records: dict[int, Record]) -> None:
        rows: dict[int, list[bytes | None]] = {}
        for line, record in records.items():
            if problem := record.problem or self._problem(record.fields):
                block.problems[line] = problem
            elif record.fields:
                rows[line] = record.fields[: self._width] + [None] * (self._width - len(record.fields))
        if rows:
            columns = [
                pa.array(texts, pa.binary()).view(pa.string()) for texts in zip(*rows.values(), strict=True)
            ]
            block.parts.append(Rows(columns, pa.array(list(rows), pa.int64())))

    def _problem(self, fields: list[bytes | None]) -> str | None:
        try:
            text = b" ".join(filter(None, fields)).decode()
        except UnicodeDecodeError:
            return f"the text is not valid {self._options.charset}; set charset to the file's"
        if not fields or self._fits(len(fields)):
            return None
        counts = f"expected {self._width} fields, found {len(fields)}"
        if len(fields) > self._width:
            hint = (
                "" if any(fields[self._width :]) else "; allow_extra_columns drops the empty ones at the end"
            )
            return f"too many columns: {counts}{hint}"
        for other in ",;\t|":
            if other != self._options.delimiter and text.count(other) == self._width - 1:
                return f"too few columns: {counts}; is the delimiter {other!r}?"
        return f"too few columns: {counts}"
