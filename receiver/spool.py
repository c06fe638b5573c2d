"""A large message on disk rather than in memory."""

import mmap
import tempfile
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from protocol.native import Buffer

STEP_SIZE = 4 << 20
LARGEST_IN_MEMORY = 16 << 20


class Spool:
    """A file with no name. What the disk refuses stays in memory, so the caller pauses on `error`."""

    def __init__(self, directory: Path | None) -> None:
        self.error: OSError | None = None
        self._directory = directory
        self._file: FileIO | None = None
        self._unwritten = b""

    def write(self, data: Buffer) -> None:
        rest = memoryview(self._unwritten + data if self._unwritten else data)
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._directory)  # noqa: SIM115
            while rest:
                rest = rest[self._file.write(rest) :]
            self.error = None
        except OSError as error:
            self.error = error.with_traceback(None)
        self._unwritten = bytes(rest)

    def finish(self) -> Buffer:
        unwritten, self._unwritten, self.error = self._unwritten, b"", None
        if self._file is None:
            return unwritten
        with self._file as file:
            if unwritten or not file.tell():
                file.seek(0)
                return file.readall() + unwritten
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def close(self) -> None:
        if self._file:
            self._file.close()


def evict(data: Buffer) -> None:
    """Give back the memory that reading a mapped file has taken so far. The view stays valid."""
    if isinstance(data, memoryview) and isinstance(data.obj, mmap.mmap):
        data.obj.madvise(mmap.MADV_DONTNEED)


def in_steps(data: Buffer) -> Iterator[memoryview]:
    """The data in pieces, so that going through a mapped file takes little memory."""
    view = memoryview(data)
    for start in range(0, len(view), STEP_SIZE):
        if start:
            evict(view)
        yield view[start : start + STEP_SIZE]
