"""The bodies of CompressedPackedForward messages."""

import zlib
from collections.abc import Iterator
from typing import Literal, TypeAlias

from protocol.errors import LimitError, ProtocolError
from protocol.native import Buffer

Compression: TypeAlias = Literal["gzip", "zstd"]

_PIECE_SIZE = 1 << 20
# Input is fed in steps, which bounds what one step can give: deflate expands at most 1,032 times and
# zstd 32,768 times, so about 8 MiB either way.
_GZIP_STEP, _ZSTD_STEP = 8192, 256
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def compress(body: Buffer, compression: Compression) -> bytes:
    if compression == "gzip":
        return zlib.compress(body, level=1, wbits=_GZIP_FORMAT)
    import zstandard

    return zstandard.ZstdCompressor().compress(body)


def decompress(body: Buffer, compression: Compression, max_size: int) -> Iterator[bytes]:
    """The content of any number of gzip members or zstd frames, in pieces of at most 10 MiB."""
    total, held, parts = 0, 0, []
    for part in _expand(memoryview(body), compression):
        total += len(part)
        if total > max_size:
            raise LimitError(f"a message expands to more than the limit of {max_size} bytes")
        held += len(part)
        parts.append(part)
        if held >= _PIECE_SIZE or len(parts) >= 4096:
            yield b"".join(parts)
            held, parts = 0, []
    if held:
        yield b"".join(parts)


def _expand(body: memoryview, compression: Compression) -> Iterator[bytes]:
    import zstandard

    zstd = zstandard.ZstdDecompressor() if compression == "zstd" else None
    step = _ZSTD_STEP if zstd else _GZIP_STEP
    position = 0
    while position < len(body):
        member = zstd.decompressobj() if zstd else zlib.decompressobj(_GZIP_FORMAT)
        while not member.eof:
            if not (data := body[position : position + step]):
                raise ProtocolError(f"the {compression} data is cut short")
            try:
                part = member.decompress(data)
            except (zlib.error, zstandard.ZstdError) as error:
                raise ProtocolError(f"the {compression} data is damaged: {error}") from None
            position += len(data) - len(member.unused_data)
            if part:
                yield part
