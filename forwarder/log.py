"""Structured logs on stderr: readable on a terminal, one JSON object a line elsewhere."""

import sys
from typing import Any, TextIO

import structlog

LEVELS = {"trace": 10, "debug": 10, "info": 20, "warn": 30, "warning": 30, "error": 40, "fatal": 50}

log: Any = structlog.get_logger()
settings: dict[str, Any] = {}
"""The level and the file's path, for a child process to log in the same way."""


class _Sink:
    """Writes each line in one call, to whatever `sys.stderr` is now: a progress bar replaces it."""

    def __init__(self, file: TextIO | None) -> None:
        self._file = file

    def msg(self, line: str) -> None:
        file = self._file or sys.stderr
        try:
            file.write(line + "\n")
            file.flush()
        except OSError:
            pass  # A full disk or a closed pipe under the log must not stop the data.

    debug = info = warning = error = critical = msg


def configure(level: str = "info", file: TextIO | None = None) -> None:
    settings.update(level=level, path=getattr(file, "name", None))
    terminal = file is None and sys.stderr.isatty()
    renderer: list[Any] = (
        [structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False), structlog.dev.ConsoleRenderer()]
        if terminal
        else [
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(ensure_ascii=False),
        ]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, *renderer],
        wrapper_class=structlog.make_filtering_bound_logger(LEVELS[level]),
        logger_factory=lambda *_: _Sink(file),
    )


configure()
