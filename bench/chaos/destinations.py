"""Outputs, and reading back what is visible in them."""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from bench.chaos import Json
from tests.support import jobs

DATABASE = "rows.db"


def table(folder: Path | str) -> Json:
    return {"type": "sqlite", "database": f"{folder}/{DATABASE}", "table": "loaded", "mode": "insert"}


def visible_ids(folder: Path, disturb: bool = True) -> list[int]:
    """Without `disturb`, a database that is locked or needs recovery is passed over."""
    ids = jobs.ids(folder)
    if (folder / DATABASE).exists():
        address = f"{(folder / DATABASE).as_uri()}?mode={'rw' if disturb else 'ro'}"
        try:
            with closing(sqlite3.connect(address, uri=True, timeout=10 if disturb else 0)) as database:
                if "loaded" in _tables(database):
                    ids += [id for (id,) in database.execute("SELECT id FROM loaded")]
        except sqlite3.OperationalError:
            if disturb:
                raise
    return ids


def staging_tables(folder: Path) -> list[str]:
    if not (folder / DATABASE).exists():
        return []
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        return [f"{folder / DATABASE}: {name}" for name in _tables(database) if name != "loaded"]


def lost_and_repeated(expected: Iterable[int], found: Iterable[int]) -> tuple[int, int]:
    """A row that was never sent counts as repeated."""
    expected, found = Counter(expected), Counter(found)
    return (expected - found).total(), (found - expected).total()


def _tables(database: sqlite3.Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
