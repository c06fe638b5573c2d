"""Files that survive a crash: each is whole or absent, and synced before anything relies on it."""

import fcntl
import json
import os
from pathlib import Path
from typing import Any, BinaryIO

from forwarder.errors import ForwarderError


def sync_data(descriptor: int) -> None:
    """Like `os.fsync`, but a change of nothing but the file's times costs no second write."""
    getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directories(path: Path, mode: int = 0o777) -> None:
    """Create a folder and its missing parents, so that what is synced inside it can be found again."""
    if path.is_dir():
        return
    if not path.parent.exists():
        make_directories(path.parent)
    path.mkdir(mode, exist_ok=True)
    sync_directory(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    sync_directory(path.parent)


def write_state(path: Path, kind: str, version: int, state: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": kind, "version": version, **state}).encode() + b"\n")


def read_state(path: Path, kind: str, version: int) -> dict[str, Any] | None:
    """What `write_state` wrote, or None if there is no such file."""
    try:
        state = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        state = None
    if not isinstance(state, dict) or state.pop("format", None) != kind:
        raise ForwarderError(f"{path} is damaged, or is not a {kind} file")
    if (found := state.pop("version", None)) != version:
        raise ForwarderError(
            f"{path} has format version {found}, and this release reads version {version}; "
            "use the release that wrote it, or a later one"
        )
    return state


def lock_file(path: Path) -> BinaryIO | None:
    """Hold a lock until the returned file is closed or the process ends. None if another holds it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
