"""A large message on disk rather than in memory."""

import mmap
import shutil
import tempfile
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from protocol.errors import LimitError
from protocol.native import Buffer

STEP_SIZE = 4 << 20
LARGEST_IN_MEMORY = 16 << 20
_RESERVE = 64 << 20


def has_room(directory: Path, size: int) -> bool:
    """On a disk filled to its last byte, no route could record the progress that frees it."""
    disk = shutil.disk_usage(directory)
    return not disk.total or disk.free - size >= min(_RESERVE, disk.total // 20)


class Spool:
    """A file with no name. What the disk refuses stays in memory, so the caller gives up on `error`."""

    def __init__(self, directory: Path) -> None:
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

    def check(self, owed: int) -> None:
        """Raises LimitError unless all is written, and the journal still has room for `owed` bytes.

        Waiting instead could be for good: spools would hold the room that their own messages need.
        """
        if self.error or (owed and not has_room(self._directory, owed)):
            reason = self.error.strerror if self.error else "it is too full"
            raise LimitError(f"the disk of data_dir cannot take a large message now: {reason}")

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
