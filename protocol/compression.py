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

_MAGIC: dict[bytes, Compression] = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_PIECE_SIZE = 1 << 20
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def compression_of(body: Buffer) -> Compression | None:
    """By its first bytes. Neither an entry nor an LZ4 block starts like these."""
    first = bytes(body[:4])
    return _MAGIC.get(first) or _MAGIC.get(first[:3])


def compress(body: Buffer, compression: Compression) -> bytes:
    return zlib.compress(body, level=1, wbits=_GZIP_FORMAT) if compression == "gzip" else zstd.compress(body)


def decompress(body: Buffer, compression: Compression, max_size: int) -> Iterator[bytes]:
    """The content of any number of gzip members or zstd frames, in pieces of at most 1 MiB."""
    # Fluentd may make a member of each event. Arrow goes from one to the next with no call from Python.
    import pyarrow as pa

    total = 0
    try:
        with pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(body)), compression) as stream:
            while piece := stream.read(_PIECE_SIZE):
                total += len(piece)
                if total > max_size:
                    raise LimitError(f"a message expands to more than the limit of {max_size} bytes")
                yield piece
    except OSError as error:
        raise ProtocolError(f"the {compression} data is damaged or cut short: {error}") from None
