"""Locks that end with the process that holds them: files beside SQLite, advisory locks in PostgreSQL."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from forwarder.durable import lock_file, make_directories
from forwarder.log import log

_PING_SECONDS = 2
_GIVE_UP_SECONDS = 15
_SERVER_KEEPALIVE = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3; "
    "SET tcp_user_timeout = 60000"
)
"""The server frees a silent machine's locks after a minute, long after that machine has given up."""


class Locks:
    def __init__(self, place: Path | str) -> None:
        """`place` is a folder, or a PostgreSQL URL."""
        self._place = place

    @contextmanager
    def hold(self, name: str, seconds: float = 0, for_life: bool = False) -> Iterator[bool]:
        """Gives whether the lock was had within `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            with ExitStack() as stack:
                if isinstance(self._place, Path):
                    held = _hold_file(self._place / name, stack)
                else:
                    held = _hold_advisory(self._place, name, stack, for_life)
                if held or time.monotonic() >= deadline:
                    yield held
                    return
            time.sleep(0.02)


def _hold_file(path: Path, stack: ExitStack) -> bool:
    make_directories(path.parent)
    while (file := lock_file(path)) is not None:
        stack.enter_context(file)
        if os.fstat(file.fileno()).st_nlink:  # Else its holder removed it just as we opened it.
            stack.callback(path.unlink)
            return True
    return False


def _hold_advisory(url: str, name: str, stack: ExitStack, for_life: bool) -> bool:
    import psycopg

    db = stack.enter_context(psycopg.connect(url, autocommit=True, tcp_user_timeout=_GIVE_UP_SECONDS * 1000))
    db.execute(_SERVER_KEEPALIVE)
    row = db.execute("SELECT pg_try_advisory_lock(hashtextextended(%s, 0))", [f"forwarder {name}"]).fetchone()
    released = threading.Event()
    stack.callback(released.set)

    def exit_when_lost() -> None:
        while not released.wait(_PING_SECONDS):
            try:
                db.execute("SELECT 1")
            except psycopg.Error:
                if not released.is_set():
                    log.error("lost the connection to the store; stopping, since others may now take over")
                    os._exit(1)

    if for_life:
        threading.Thread(target=exit_when_lost, daemon=True).start()
    return bool(row and row[0])
