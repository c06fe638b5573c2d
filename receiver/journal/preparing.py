"""Making a message ready for the journal: expanded, checked and compressed."""

import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgpack
import msgspec
import pyarrow as pa

from forwarder import records
from forwarder.fields import paths
from forwarder.kernel.buffers import column_of
from forwarder.pages import RECORD
from forwarder.records import trees
from protocol import entries as codec
from protocol.compression import compression_of
from protocol.errors import LimitError
from protocol.messages import Message, Signal
from protocol.native import Buffer, kernel
from protocol.native.heads import bin_head
from receiver.journal.allowance import Allowance
from receiver.journal.frames import NO_KEY, checksum, compress, if_worthwhile
from receiver.journal.resends import has_content_id, resend_key
from receiver.spool import LARGEST_IN_MEMORY, Spool, evict

_ENTRIES_A_STEP = 4096


class Prepared(msgspec.Struct, gc=False):
    """It does not keep the message, which may be a part of a whole read, or a mapped file."""

    tag: str
    signal: Signal
    chunk: bytes | None
    options: Mapping[str, object]
    entries: Buffer
    body: Buffer
    checksum: int
    events: int
    key: bytes
    whole_seconds: bool
    sent: Buffer
    """The entries before any fields were added."""

    def may_recur(self) -> bool:
        """Whether its id is a hash of events that can really come twice, so that a second is no resend."""
        assert self.chunk is not None
        return self.whole_seconds and has_content_id(self.chunk, self.options, self.sent)


def prepare(
    message: Message,
    max_size: int,
    spool_directory: Path,
    fields: Mapping[str, object] | None = None,
    allowance: Allowance | None = None,
) -> Prepared:
    """Once the allowance is spent, only repeated metadata is compressed. Raises ProtocolError."""
    entries: Buffer = message.entries
    if message.compression:
        entries = _joined(message.pieces(max_size), message.entries, spool_directory)
    if message.signal != "logs":  # kept whole, as one entry that is no event
        entries, fields = bin_head(len(entries)) + entries, None
    stays = not fields and _is_well_compressed(message, len(entries))
    in_haste = not stays and allowance is not None and allowance.is_spent()
    events, whole_seconds, packed = _check(entries, in_haste and not fields)
    sent = entries = _unshared(entries)
    key = NO_KEY
    if fields:
        if len(sent) + events * len(msgpack.packb(fields)) > max_size:
            raise LimitError(f"with the listener's fields, a message passes the limit of {max_size} bytes")
        entries = _joined(_with_fields(sent, fields), sent, spool_directory)
    if stays:
        body = _unshared(message.entries)
    elif in_haste:
        body = if_worthwhile(packed, entries)
    else:
        body = compress(entries)
        if allowance:
            allowance.spend(len(body))
    summed = checksum(body)
    if message.chunk:  # Of what was sent: a resend may come from another address.
        key = resend_key(message.tag, message.chunk, summed if body is sent else checksum(sent), len(sent))
    return Prepared(
        message.tag,
        message.signal,
        message.chunk,
        message.options,
        entries,
        body,
        summed,
        events,
        key,
        whole_seconds,
        sent,
    )


def _is_well_compressed(message: Message, size: int) -> bool:
    """Fluentd may make a gzip member of each event, which saves less than LZ4 does."""
    is_readable = message.signal == "logs" and message.compression and compression_of(message.entries)
    return bool(is_readable) and 3 * len(message.entries) <= size <= LARGEST_IN_MEMORY


def _unshared(entries: Buffer) -> Buffer:
    """They stay in the journal's tail, and must not keep a whole read, a roomy block or a file with them."""
    owner = memoryview(entries).obj
    is_snug = isinstance(owner, bytes | bytearray) and 2 * len(entries) >= len(owner)
    return entries if is_snug or len(entries) > LARGEST_IN_MEMORY else bytes(entries)


def _with_fields(entries: Buffer, fields: Mapping[str, object]) -> Iterator[Buffer]:
    changes: dict[paths.Path, pa.Array] = {
        (key,): pa.array([msgpack.packb(value)]) for key, value in fields.items()
    }
    for page, bad in records.pages(entries, "", time.time_ns()):
        if page.num_rows:
            edited = trees.rewrite(page.column(RECORD), changes, are_records=True)[0]
            yield column_of(records.to_entries(records.with_records(page, edited)))[1]
        yield from (each.raw for each in bad)


def _joined(pieces: Iterable[Buffer], source: Buffer, spool_directory: Path) -> Buffer:
    held: list[Buffer] = []
    size, spool = 0, Spool(spool_directory)
    try:
        for piece in pieces:
            held.append(piece)
            size += len(piece)
            if size > LARGEST_IN_MEMORY:
                spool.write(b"".join(held))
                spool.check(size)
                held.clear()
                evict(source)
        return spool.finish() if size > LARGEST_IN_MEMORY else b"".join(held)
    finally:
        spool.close()


def _check(entries: Buffer, packs: bool) -> tuple[int, bool, Buffer]:
    """As `check_and_pack`, but a spooled message is never all in memory."""
    if len(entries) <= LARGEST_IN_MEMORY:
        return codec.check_and_pack(entries, packs)
    view, position, events, whole_seconds = memoryview(entries), 0, 0, True
    while position < len(view):
        try:
            end, pending = kernel.scan(view, position, _ENTRIES_A_STEP)
        except ValueError:
            pending = 1  # the check says what is wrong
        end = len(view) if pending else end
        count, whole = codec.check(view[position:end])
        position, events, whole_seconds = end, events + count, whole_seconds and whole
        evict(view)
    return events, whole_seconds, b""
