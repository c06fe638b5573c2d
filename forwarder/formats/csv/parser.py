"""The `csv` parser."""

import codecs
import io
from collections.abc import Iterator
from functools import cache
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.contract import Task
from forwarder.errors import DataError
from forwarder.formats.charsets import as_utf8, codec_name, printable
from forwarder.formats.csv.block import Block, BlockReader
from forwarder.formats.csv.bulk import flags
from forwarder.formats.csv.columns import TypedColumn
from forwarder.formats.csv.lines import Blocks, LineBreaks
from forwarder.formats.csv.options import CsvOptions
from forwarder.formats.csv.tokenizer import Incomplete, Tokenizer
from forwarder.formats.parser import OpenPart, Parser, Part
from forwarder.pages import Page

_BOUNDARY_SEARCH = 1 << 18
_MAX_REACH = 16 << 20
# How a file begins, the character sets in which that is in order, and what to do otherwise.
_SIGNATURES = [
    (codecs.BOM_UTF8, ("utf-8",), "it has a byte order mark, so set charset: UTF-8"),
    (codecs.BOM_UTF16_LE, ("utf-16", "utf-32"), "it has a byte order mark, so set charset: UTF-16"),
    (codecs.BOM_UTF16_BE, ("utf-16",), "it has a byte order mark, so set charset: UTF-16"),
    (b"\x1f\x8b", (), "it is compressed, so set decoders: [{type: gzip}]"),
    (b"\x28\xb5\x2f\xfd", (), "it is compressed, so set decoders: [{type: zstd}]"),
    (b"BZh91AY&SY", (), "it is compressed, so set decoders: [{type: bzip2}]"),
    (b"PK\x03\x04", (), "it is a zip archive or a spreadsheet, so unpack it or save it as CSV"),
]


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
        stream: Any = io.BufferedReader(cast(Any, part.stream))  # which can look ahead
        if part.at_start:
            self._check_signature(stream.peek(16))
        blocks = Blocks(as_utf8(stream, self.options.charset), self._breaks)
        lines_before = cache(part.lines_before)
        data, lines_read = blocks.next(), 0
        if part.at_start:
            data, lines_read = self._after_header(blocks, data)[0], self.options.header_lines
        while data:
            block = self._reader.read(data, blocks.ended)
            page = self._convert(block, schema)
            for line, reason in sorted(block.problems.items()):
                start = block.index.start_of(line)
                end = self._tokenizer.record(data, start, blocks.ended).end
                text = printable(data[start:end], self.options.charset)
                number = lines_before() + lines_read + line + 1
                if self.options.stop_on_invalid_record:
                    raise DataError(f"{part.path}:{number}: {reason}; the record is: {text[:1000]}")
                task.reject_text(reason, text, part.path, number)
            lines_read += block.line_count
            unused = block.unused
            del block, data  # Not held while the page travels on.
            if page.num_rows:
                yield page
            data = blocks.next(unused)

    def _check_signature(self, head: bytes) -> None:
        """In columns of strings, such a file would be misread without a single reject."""
        codec = codec_name(self.options.charset)
        for signature, readers, cause in _SIGNATURES:
            if head.startswith(signature) and not codec.startswith(readers):
                raise DataError(f"this is not {self.options.charset} text; {cause}")

    def _after_header(self, blocks: Blocks, data: bytes) -> tuple[bytes, int]:
        """The first block that follows the header, given the file's first, and the header's size."""
        position = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        size = 0
        for _ in range(self.options.header_lines):
            if position == len(data):
                size, data, position = size + position, blocks.next(), 0
            if not data:
                break
            position = self._breaks.line_end(data, position)[1]
        return data[position:] or blocks.next(), size + position

    def _convert(self, block: Block, schema: pa.Schema) -> Page:
        """The rows whose values all convert. The others join the block's problems."""
        arrays, failures = [], dict[int, str]()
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
            blocks = Blocks(file, self._breaks)
            offset = max(offset, self._after_header(blocks, blocks.next())[1])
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
