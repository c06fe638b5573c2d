"""The first and last things that a command's process does."""

import argparse
import gc
import os
import sys
from contextlib import suppress
from typing import Any, NoReturn


def tune_process() -> None:
    """Call it before the libraries are imported."""
    # Imports make many objects and no garbage; collecting during them only slows the start.
    gc.set_threshold(50_000, 20, 20)
    # Freeing one large block makes glibc keep page-sized ones for reuse, rather than fault each in anew.
    bytes(16 << 20)


def leave(code: int) -> NoReturn:
    """Exit at once. All that matters is on disk, and a thread stuck in a library must not hold us."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


class Version(argparse.Action):
    def __init__(self, option_strings: list[str], dest: str) -> None:
        super().__init__(option_strings, dest, nargs=0, help="show the version")

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"forward-fanout {version('forward-fanout')}")
        parser.exit()
