"""Keeping the memory of a process that runs for months level with what it uses."""

import ctypes
import gc
import os
import threading
import time

from protocol.native import kernel

_M_ARENA_MAX = -8
_TRIM_SECONDS = 5


def share_one_heap() -> None:
    """Call it first of all. With glibc, each thread's arena would keep its own high-water mark."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)


def keep_level() -> None:
    """Call it once the libraries are imported."""
    # Start-up collects rarely. Left so, what connections and reloads discard would pile up for an hour.
    gc.freeze()
    gc.set_threshold(700, 10, 10)
    threading.Thread(target=_trim, name="trim", daemon=True).start()


def _trim() -> None:
    libc = ctypes.CDLL(None)
    while True:
        time.sleep(_TRIM_SECONDS)
        kernel.trim()
        if hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)
