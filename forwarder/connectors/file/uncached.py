"""Writing a new file without filling the page cache with it."""

import io
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from forwarder import kernel
from forwarder.durable import sync_data

_WORTH_WAITING_FOR = 512 << 10
_WRITE_BACK_STEP = 1 << 20
_SYNC_STEP = 24 << 20


class UncachedFile(io.RawIOBase):
    """With `may_wait`, large writes go straight to the disk. The others leave the cache soon."""

    def __init__(self, file: io.FileIO, may_wait: bool) -> None:
        self._file = file
        self._may_wait = may_wait
        self._size = self._cached = self._synced = 0
        self._syncer = ThreadPoolExecutor(1, "syncing")
        self._syncing: Future[None] | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        waits = self._may_wait and size >= _WORTH_WAITING_FOR
        if not kernel.write_at(self.fileno(), [data], self._size, waits):
            self._cached += size
        self._size += size
        if self._cached >= _WRITE_BACK_STEP:
            self._write_back()
        self._sync_early()
        return size

    def sync(self) -> None:
        os.fsync(self.fileno())
        if self._syncing:
            self._syncing.result()  # The system reports a failed write to only one sync.
        if self._size >= _WRITE_BACK_STEP:
            self._write_back()

    def close(self) -> None:
        super().close()
        self._syncer.shutdown()
        self._file.close()

    def _sync_early(self) -> None:
        """A disk with its own cache would leave all its work to the last sync, which the task waits for."""
        if self._size - self._synced < _SYNC_STEP or (self._syncing and not self._syncing.done()):
            return
        if self._syncing:
            self._syncing.result()
        self._synced, self._syncing = self._size, self._syncer.submit(sync_data, self.fileno())

    def _write_back(self) -> None:
        """It starts the disk early, and drops what has reached it, whose pages then serve the next rows."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._cached = 0
