"""Structured logs on stderr: readable on a terminal, one JSON object a line elsewhere."""

import sys
import unicodedata
from pathlib import Path
from typing import Any, TextIO

from forwarder.errors import ConfigError, describe

# structlog would load Rich, for tracebacks that we do not print, at a sixth of a command's start-up time.
_rich = sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
import structlog  # noqa: E402

if _rich is None:
    del sys.modules["rich"]

_JOINERS = "\u200c\u200d"
LEVELS = {"trace": 10, "debug": 10, "info": 20, "warn": 30, "warning": 30, "error": 40, "fatal": 50}

log: Any = structlog.get_logger()
settings: dict[str, Any] = {}
"""The level and the file's path, for a child process to log in the same way."""


def printable(text: str) -> str:
    """The text with everything that could steer a terminal spelt as an escape."""
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
        else character.encode("unicode_escape").decode()
        for character in text
    )


def _escape(logger: object, level: str, event: dict[str, Any]) -> dict[str, Any]:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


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


def configure(level: str = "info", path: str | Path | None = None) -> None:
    try:
        file = open(path, "a", encoding="utf-8") if path else None  # noqa: SIM115
    except OSError as error:
        raise ConfigError(f"cannot write the log: {describe(error)}") from None
    settings.update(level=level, path=path and str(path))
    terminal = file is None and sys.stderr.isatty()
    renderer: list[Any] = (
        [
            _escape,
            structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(),
        ]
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


def reopen() -> None:
    """Follow the log's path to a new file, as after a rotation. If that fails, the old file goes on."""
    if settings["path"]:
        try:
            configure(**settings)
        except ConfigError as error:
            log.warning("the log stays in its old file", error=describe(error))


configure()
