"""Joining the lines that Docker cuts every 16 KiB, even inside a character."""

from collections.abc import Sequence

import msgpack
import pyarrow as pa
import pyarrow.compute as pc

from forwarder import records
from forwarder.pages import INDEX, RECORD, RECORDS, TAG, TIME, Page
from receiver.delivery.cursors import Line

MAX_WAITING_SIZE = 16 << 20
MAX_PIECES = 1024
_LINE_OVERHEAD = 256
_TEXT = "log"
_PIECE_KEYS = ("partial_ordinal", "partial_last")
_LINE_KEYS = ("partial_message", "partial_id")
"""A line that is given up on keeps these, so that a reader can tell."""


class LineJoiner:
    """One pass over one batch. Its result depends only on its arguments and on the pages."""

    def __init__(self, waiting: Sequence[Line], now: float) -> None:
        self._lines = {(line.tag, line.partial_id): line for line in waiting}
        self._size = sum(map(_size, waiting))
        self._now = now

    @property
    def waiting(self) -> tuple[Line, ...]:
        return tuple(self._lines.values())

    def join(self, page: Page) -> Page:
        """A whole line takes the place of the piece that completes it."""
        column = page.column(RECORD)
        ids = records.lift(column, "partial_id").strings
        if ids.null_count == len(ids):
            return page
        ordinals, texts = records.lift(column, "partial_ordinal").text, records.lift(column, _TEXT)
        is_text = pc.is_in(texts.kinds, pa.array([records.Kind.STRING, records.Kind.BINARY], pa.uint8()))
        is_numbered = pc.match_substring_regex(ordinals, "^[0-9]{1,9}$").fill_null(False)
        is_piece = pc.and_(pc.and_(ids.is_valid(), is_text), is_numbered)
        pieces = page.filter(is_piece)
        fields = [
            pieces.column(TAG),
            ids.filter(is_piece),
            pieces.column(TIME).view(pa.int64()),
            # The text's place in the record is kept.
            records.put(pieces.column(RECORD), _TEXT, pa.repeat(pa.scalar(b"\xa0"), pieces.num_rows)),
            ordinals.filter(is_piece),
            texts.raw.filter(is_piece),
            records.lift(pieces.column(RECORD), "partial_last").text,
            pieces.column(INDEX),
        ]
        ended: list[tuple[Line, int]] = []
        for tag, id, time_ns, record, ordinal, text, last, index in zip(
            *(field.to_pylist() for field in fields), strict=True
        ):
            number = int(ordinal)
            content = {number: msgpack.unpackb(text, raw=True)}
            piece = Line(tag, id, time_ns, record, content, number if last == "true" else None, self._now)
            if (line := self._add(piece)) is not None:
                ended.append((line, index))
        return pa.concat_batches([page.filter(pc.invert(is_piece)), _page(ended)]).sort_by(INDEX)

    def expire(self, timeout: float, first_index: int) -> Page:
        """The lines that have waited too long for their next piece."""
        late = [key for key, line in self._lines.items() if self._now >= line.seen_at + timeout]
        return _page([(self._take(key), index) for index, key in enumerate(late, first_index)])

    def _add(self, piece: Line) -> Line | None:
        """Returns the line that this piece ends or pushes out, if any."""
        key, pushed_out = (piece.tag, piece.partial_id), None
        line = piece
        if key in self._lines:
            known = self._take(key)
            if any(known.pieces.get(number, text) != text for number, text in piece.pieces.items()):
                pushed_out = known  # another line under the same id
            else:
                first = piece if min(piece.pieces) < min(known.pieces) else known
                pieces, last = known.pieces | piece.pieces, piece.last or known.last
                line = Line(*key, first.time_ns, first.record, pieces, last, self._now)
        if (_is_whole(line) or len(line.pieces) >= MAX_PIECES) and pushed_out is None:
            return line
        self._lines[key] = line
        self._size += _size(line)
        if self._size > MAX_WAITING_SIZE and pushed_out is None:
            pushed_out = self._take(next(iter(self._lines)))
        return pushed_out

    def _take(self, key: tuple[str, str]) -> Line:
        line = self._lines.pop(key)
        self._size -= _size(line)
        return line


def _size(line: Line) -> int:
    return sum(map(len, line.pieces.values())) + len(line.record) + _LINE_OVERHEAD * len(line.pieces)


def _is_whole(line: Line) -> bool:
    return len(line.pieces) == line.last and min(line.pieces) == 1 and max(line.pieces) == line.last


def _page(ended: Sequence[tuple[Line, int]]) -> Page:
    lines = [line for line, _ in ended]
    texts = [b"".join(text for _, text in sorted(line.pieces.items())) for line in lines]
    packed = pa.array([msgpack.packb(text, use_bin_type=False) for text in texts], pa.binary())
    joined = records.put(pa.array([line.record for line in lines], pa.binary()), _TEXT, packed)
    joined = records.drop(joined, _PIECE_KEYS)
    whole = pa.array(list(map(_is_whole, lines)), pa.bool_())
    columns = [
        [line.tag for line in lines],
        [line.time_ns for line in lines],
        [index for _, index in ended],
        pc.if_else(whole, records.drop(joined, _LINE_KEYS), joined),
    ]
    return pa.record_batch(columns, schema=RECORDS)
