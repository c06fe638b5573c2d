"""The bodies of CompressedPackedForward messages."""

import sys
import zlib
from collections.abc import Iterator
from typing import Literal, TypeAlias

from protocol.errors import LimitError, ProtocolError
from protocol.native import Buffer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Compression: TypeAlias = Literal["gzip", "zstd"]

_PIECE_SIZE = 1 << 20
# Input is fed in steps, because whatever follows the end of a member is copied.
_STEP = 8192
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def compress(body: Buffer, compression: Compression) -> bytes:
    return zlib.compress(body, level=1, wbits=_GZIP_FORMAT) if compression == "gzip" else zstd.compress(body)


def decompress(body: Buffer, compression: Compression, max_size: int) -> Iterator[bytes]:
    """The content of any number of gzip members or zstd frames, in pieces of at most 2 MiB."""
    total, piece = 0, bytearray()
    for part in _expand(memoryview(body), compression):
        total += len(part)
        if total > max_size:
            raise LimitError(f"a message expands to more than the limit of {max_size} bytes")
        piece += part
        if len(piece) >= _PIECE_SIZE:
            yield bytes(piece)
            piece.clear()
    if piece:
        yield bytes(piece)


def _expand(body: memoryview, compression: Compression) -> Iterator[bytes]:
    position = 0
    while position < len(body):
        member = zlib.decompressobj(_GZIP_FORMAT) if compression == "gzip" else zstd.ZstdDecompressor()
        while not member.eof:
            data: Buffer
            if isinstance(member, zstd.ZstdDecompressor):
                data, needs_input = b"", member.needs_input
            else:
                data, needs_input = member.unconsumed_tail, not member.unconsumed_tail
            if needs_input:
                if not (data := body[position : position + _STEP]):
                    raise ProtocolError(f"the {compression} data is cut short")
                position += len(data)
            try:
                yield member.decompress(data, _PIECE_SIZE)
            except (zlib.error, zstd.ZstdError) as error:
                raise ProtocolError(f"the {compression} data is damaged: {error}") from None
        position -= len(member.unused_data)
