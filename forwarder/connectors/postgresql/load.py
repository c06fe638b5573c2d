"""What is particular to loading PostgreSQL: NUL characters, and staging whole pages.

Staging rows one by one lets the server check them before the decision, but it then builds and logs every row
twice. Where it is sure to take a page's values, that buys nothing. Such a page is staged as one compressed
value, and the commit reads it back and copies it to the target.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.connectors.narrowing import RefusedRows, RowsToReject, positions
from forwarder.connectors.postgresql.connection import PAGE, PostgreSQL
from forwarder.connectors.postgresql.copy_formats import encode, is_sure
from forwarder.connectors.postgresql.nul import without_nul
from forwarder.connectors.postgresql.options import PostgreSQLOutputOptions
from forwarder.connectors.sql.catalog import Column
from forwarder.connectors.sql.connection import Connection
from forwarder.connectors.sql.load import POSITION, Load, Rows
from forwarder.errors import ForwarderError
from forwarder.pages import Page

_FEWEST_ROWS = 1000  # A packed page costs the commit a round trip.
_MOST_COLUMNS = 250  # With more, a row may not fit a block even when its long values are moved out.
_MOST_BYTES = 64 << 20
_PACKING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
# Each COPY costs the server a few milliseconds, in which it takes no rows. But the pages for one are fetched
# beforehand, and an older psycopg keeps all that the server has not taken yet.
_COPY_SIZE, _ENCODED_COPY_SIZE = 16 << 20, 96 << 20


class _Encoded(NamedTuple):
    columns: list[Column]
    format: str
    pieces: list[bytes]


class PostgreSQLLoad(Load):
    options: PostgreSQLOutputOptions
    _staging_has_pages = True
    """False for a staging table that was made without that column."""

    def convert(self, page: Page) -> list[pa.Array]:
        given = super().convert(page)
        stripped = list(map(without_nul, self.columns, given))
        if self.options.on_nul == "strip":
            return stripped
        rejects = self.options.on_nul == "reject"
        advice = "" if rejects else "; set `on_nul` to strip or reject"
        reasons: dict[int, str] = {}
        for name, before, after in zip(self.names, given, stripped, strict=True):
            if after is not before:
                reason = f"{self.subject}: column '{name}' cannot hold the character NUL{advice}"
                reasons = dict.fromkeys(positions(pc.not_equal(before, after)), reason) | reasons
        if reasons:
            raise (RowsToReject if rejects else RefusedRows)(reasons)
        return given

    def can_pack(self) -> bool:
        options, table = self.options, self.table
        checked = table.has_rules or table.unique_keys or len(table.columns) > _MOST_COLUMNS
        return not (checked or self.merges or self.order_shows() or options.on_schema_change == "evolve")

    def definition(self, db: Connection) -> str:
        return super().definition(db) + (f", {PAGE.name} {PAGE.type}" if self.can_pack() else "")

    def follow_types(self, db: Connection, staging: str) -> None:
        super().follow_types(db, staging)
        staged = db.describe(staging, staging=True)
        self._staging_has_pages = bool(staged and staged.columns[-1].name == PAGE.name)

    def pack(self, db: Connection, staging: str, values: Sequence[pa.Array]) -> bool:
        assert isinstance(db, PostgreSQL)
        *own, attempts, places = values
        if not (
            self._staging_has_pages
            and self.can_pack()
            and db.stores_utf8()
            and len(places) >= _FEWEST_ROWS
            and sum(array.nbytes for array in own) <= _MOST_BYTES
            and all(map(is_sure, self.columns, own))
        ):
            return False
        page, packed = pa.record_batch(own, self.names), pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, page.schema, options=_PACKING) as stream:
            stream.write_batch(page)
        data = pa.array([packed.getvalue().to_pybytes()])
        db.append(staging, [*self.staging_columns[-2:], PAGE], [attempts[:1], places[:1], data])
        return True

    def move(self, db: Connection, rows: Rows) -> None:
        if not rows.packed:
            super().move(db, rows)
            return
        assert isinstance(db, PostgreSQL)
        # Even with no rows this locks the table, so that its types cannot change under a binary COPY.
        super().move(db, replace(rows, condition=f"{rows.condition} AND {PAGE.name} IS NULL"))
        table = db.describe(self.table.name)
        columns = {column.name: column for column in table.columns} if table else {}

        def unpack(data: bytes) -> _Encoded:
            page = pa.ipc.open_stream(data).read_next_batch()
            if gone := [name for name in page.schema.names if name not in columns]:
                raise ForwarderError(f"{self.subject} has no column '{gone[0]}' any more")
            targets = [columns[name] for name in page.schema.names]
            format, pieces = encode(targets, page.columns)
            return _Encoded(targets, format, list(pieces))

        for pages in _pages(db, rows):
            _copy(db, self.target, _one_ahead(unpack, pages))


def _copy(db: PostgreSQL, table: str, pages: Iterator[_Encoded]) -> None:
    size = 0

    def statement(page: _Encoded) -> tuple[list[Column], str, int]:
        nonlocal size
        size += sum(map(len, page.pieces))
        return page.columns, page.format, size // _ENCODED_COPY_SIZE

    for (columns, format, _), alike in groupby(pages, statement):
        db.copy_in(table, columns, format, (piece for page in alike for piece in page.pieces))


def _pages(db: PostgreSQL, rows: Rows) -> Iterator[list[bytes]]:
    """Several packed pages at a time, since the connection can fetch nothing during a COPY."""
    with db.driver.cursor("forwarder_pages", binary=True) as cursor:
        cursor.execute(f"SELECT {PAGE.name} FROM {rows} AND {PAGE.name} IS NOT NULL ORDER BY {POSITION}")
        pages, size = [], 0
        while row := cursor.fetchone():
            pages.append(row[0])
            if (size := size + len(row[0])) >= _COPY_SIZE:
                yield pages
                pages, size = [], 0
        yield pages


def _one_ahead(unpack: Callable[[bytes], _Encoded], pages: list[bytes]) -> Iterator[_Encoded]:
    """It prepares the next page while the server takes this one, and empties the list."""
    with ThreadPoolExecutor(1) as encoder:
        ready = None
        while pages:
            ready, before = encoder.submit(unpack, pages.pop(0)), ready
            if before:
                yield before.result()
        if ready:
            yield ready.result()
