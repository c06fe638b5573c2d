"""The `csv` parser."""

import io
import math
from collections.abc import Iterator
from functools import cache
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.contract import Task
from forwarder.errors import DataError
from forwarder.formats.charsets import as_utf8, codec_name, printable
from forwarder.formats.csv import header
from forwarder.formats.csv.block import Block, BlockReader
from forwarder.formats.csv.bulk import flags
from forwarder.formats.csv.columns import TypedColumn
from forwarder.formats.csv.lines import Blocks, LineBreaks
from forwarder.formats.csv.options import CsvOptions
from forwarder.formats.csv.tokenizer import Incomplete, Tokenizer
from forwarder.formats.parser import OpenPart, Parser, Part
from forwarder.pages import Page

_PAGE_SIZE = 4 << 20
_CELL_OVERHEAD = 6
_MAX_ROWS = 100_000
_BOUNDARY_SEARCH = 1 << 18
_MAX_REACH = 16 << 20
_REPEATED_HEADER = "this is a header; if title lines precede it, raise skip_header_lines"


class CsvParser(Parser):
    options: CsvOptions

    def __init__(self, options: CsvOptions) -> None:
        super().__init__(options)
        self._columns = [TypedColumn(options, position) for position in range(len(options.columns))]
        self._breaks = LineBreaks(options.line_delimiter_recognized)
        self._tokenizer = Tokenizer(options, self._breaks)
        self._reader = BlockReader(options, self._breaks, self._tokenizer)

    def schema(self, first_file: OpenPart | None) -> pa.Schema:
        return pa.schema(column.field for column in self._columns)

    def read(self, part: Part, schema: pa.Schema, task: Task) -> Iterator[Page]:
        options = self.options
        stream: Any = io.BufferedReader(cast(Any, part.stream))  # which can look ahead
        blocks = Blocks(as_utf8(stream, options.charset), self._breaks)
        lines_before = cache(part.lines_before)
        if part.at_start:
            header.check_signature(stream.peek(header.SIGNATURE_SIZE), options.charset)
            _, names, data = header.read_header(blocks, self._breaks, options.header_lines)
            header.check_order(self._tokenizer.record(names, 0, final=True).fields, options)
        else:
            data = blocks.next()
        lines_read = options.header_lines if part.at_start else 0
        while data:
            block = self._reader.read(data, blocks.ended)
            page = self._convert(block, schema)
            for line, reason in sorted(block.problems.items()):
                start = block.index.start_of(line)
                end = self._tokenizer.record(data, start, blocks.ended).end
                text = printable(data[start:end], options.charset)
                number = lines_before() + lines_read + line + 1
                if options.stop_on_invalid_record:
                    raise DataError(f"{part.path}:{number}: {reason}; the record is: {text[:1000]}")
                task.reject_text(reason, text, part.path, number)
            lines_read += block.line_count
            unused, wanted = block.unused, self._block_size(len(data), block.line_count)
            del block, data  # Not held while the page travels on.
            if page.num_rows:
                yield page
            data = blocks.next(unused, wanted)

    def _block_size(self, size: int, line_count: int) -> int:
        """The bytes that make a good page, judging by the last block. Short fields grow as columns."""
        line_size = size / max(line_count, 1)
        rows = min(_PAGE_SIZE / (line_size + _CELL_OVERHEAD * len(self._columns)), _MAX_ROWS)
        return math.ceil(rows * line_size)

    def _convert(self, block: Block, schema: pa.Schema) -> Page:
        """The rows whose values all convert. The others join the block's problems."""
        arrays = []
        failures = dict.fromkeys(header.repeated_headers(block.columns, self.options), _REPEATED_HEADER)
        for column, text in zip(self._columns, block.columns, strict=True):
            arrays.append(values := column.convert(text))
            if values.null_count > text.null_count:
                rows = pc.indices_nonzero(pc.and_(values.is_null(), text.is_valid()))
                for row, value in zip(rows.to_pylist(), text.take(rows).to_pylist(), strict=True):
                    if row not in failures:
                        failures[row] = column.problem(value)
        page = pa.RecordBatch.from_arrays(arrays, schema=schema)
        if not failures:
            return page
        lines = list(failures) if block.lines is None else block.lines.take(list(failures)).to_pylist()
        block.problems.update(zip(lines, failures.values(), strict=True))
        return page.filter(pc.invert(flags(page.num_rows, list(failures))))

    def boundary(self, file: BinaryIO, offset: int) -> int | None:
        if codec_name(self.options.charset) != "utf-8":
            return None
        if self.options.header_lines:
            file.seek(0)
            skipped = header.read_header(Blocks(file, self._breaks), self._breaks, self.options.header_lines)
            offset = max(offset, skipped.size)
        size = min(self._tokenizer.reach, _MAX_REACH) + _BOUNDARY_SEARCH
        file.seek(offset)
        data = file.read(size)
        final = len(data) < size
        data = data if final else data[: self._breaks.whole_lines(data, size)]
        line = self._breaks.line_end(data, 1)[1]  # The first byte may be the second half of a CRLF.
        try:
            start = self._tokenizer.certain_start(data, line, final) if data else None
        except Incomplete:
            return None
        return None if start is None else offset + start

    def count_lines(self, stream: BinaryIO) -> int:
        blocks = Blocks(stream, self._breaks)
        return sum(self._breaks.count(data, 0, len(data)) for data in iter(blocks.next, b""))
