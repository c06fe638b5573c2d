"""gzip, bzip2 and zstd, both ways."""

import bz2
import importlib
import io
import sys
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, BinaryIO, ClassVar, cast

from pydantic import Field

from forwarder.config.options import Options
from forwarder.contract import Decoder, Encoder
from forwarder.errors import DataError
from forwarder.formats.streams import stream_of

_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_BLOCK = 1 << 18


class _Decoder(Decoder):
    """The libraries' own file readers differ on cut-short input and trailing bytes; some say nothing."""

    options: Options
    name: ClassVar[str]

    def wrap(self, stream: BinaryIO) -> BinaryIO:
        return stream_of(self._decode(stream))

    @abstractmethod
    def _decompressor(self) -> Any:
        """An object like `bz2.BZ2Decompressor`, for one of the concatenated streams."""

    def _decode(self, stream: BinaryIO) -> Iterator[bytes]:
        unread = b""
        while unread or (unread := stream.read(_BLOCK)):
            if not (unread := unread.lstrip(b"\0")):  # Tapes and some archivers pad with zeros.
                continue
            decompressor = self._decompressor()
            while not decompressor.eof:
                if decompressor.needs_input and not unread and not (unread := stream.read(_BLOCK)):
                    raise DataError(f"the {self.name} data is cut short; is the file still being written?")
                try:
                    block = decompressor.decompress(unread, _BLOCK)
                except Exception as error:  # Each library has an error type of its own.
                    raise DataError(f"not {self.name} data, or damaged: {error}") from None
                unread = b""
                yield block
            unread = decompressor.unused_data


class _GzipDecompressor:
    """zlib's decompressor with the interface that the other two share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_WINDOW)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        block = self._zlib.decompress(self._zlib.unconsumed_tail + data, limit)
        self.needs_input = len(block) < limit
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return block


class GzipDecoder(_Decoder):
    name = "gzip"

    def _decompressor(self) -> Any:
        return _GzipDecompressor()


class Bzip2Decoder(_Decoder):
    name = "bzip2"

    def _decompressor(self) -> Any:
        return bz2.BZ2Decompressor()


class ZstdDecoder(_Decoder):
    name = "zstd"

    def _decompressor(self) -> Any:
        return _zstd().ZstdDecompressor()


def _zstd() -> Any:
    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


class _Compressing(io.RawIOBase):
    def __init__(self, stream: BinaryIO, compressor: Any) -> None:
        self._stream = stream
        self._compressor = compressor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._stream.write(self._compressor.compress(data))
        return memoryview(data).nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._stream.write(self._compressor.flush())

    def __del__(self) -> None:
        """An abandoned stream gets no ending, so that it can never pass for a complete one."""


class GzipOptions(Options):
    level: int = Field(6, ge=0, le=9, description="From 0, no compression, to 9, the smallest.")


class GzipEncoder(Encoder):
    options: GzipOptions

    def wrap(self, stream: BinaryIO) -> BinaryIO:
        return cast(BinaryIO, _Compressing(stream, zlib.compressobj(self.options.level, wbits=_GZIP_WINDOW)))


class Bzip2Options(Options):
    level: int = Field(9, ge=1, le=9, description="The block size, in hundreds of kilobytes.")


class Bzip2Encoder(Encoder):
    options: Bzip2Options

    def wrap(self, stream: BinaryIO) -> BinaryIO:
        return cast(BinaryIO, _Compressing(stream, bz2.BZ2Compressor(self.options.level)))


class ZstdOptions(Options):
    level: int = Field(3, ge=1, le=22, description="From 1, the fastest, to 22, the smallest.")


class ZstdEncoder(Encoder):
    options: ZstdOptions

    def wrap(self, stream: BinaryIO) -> BinaryIO:
        zstd = _zstd()
        settings = zstd.CompressionParameter
        options = {settings.compression_level: self.options.level, settings.checksum_flag: 1}
        return cast(BinaryIO, _Compressing(stream, zstd.ZstdCompressor(options=options)))
