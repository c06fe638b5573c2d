"""A large file is synced while it is still being written."""

import errno
from contextlib import closing

import pytest

from forwarder.connectors.file import uncached


@pytest.mark.parametrize("writes", [1, 5])
def test_the_failure_of_an_early_sync_is_not_lost(tmp_path, monkeypatch, writes):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fail_once(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(uncached, "_SYNC_STEP", 10)
    monkeypatch.setattr(uncached, "sync_data", fail_once)
    file = uncached.UncachedFile((tmp_path / "file").open("wb", buffering=0), may_wait=False)
    with closing(file), pytest.raises(OSError, match="Input/output"):
        for _ in range(writes):
            file.write(bytes(10))
        file.sync()
