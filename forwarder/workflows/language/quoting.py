"""Putting values into shell scripts and URLs so that they stay text."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from forwarder.errors import ConfigError
from forwarder.log import log
from forwarder.workflows.language.templates import Piece

_PLAIN = re.compile(r"[\w@%+=:,./~-]*")
_WORDS = re.compile(r"[\w@%+=:,./~*? -]*")
"""No language takes these for a quote or for the end of a statement."""
_SYNTAX = re.compile(r"""\\.|\$\(|<<<|<<-?[ \t]*(['"\\]?)([A-Za-z_]\w*)['"]?|(?<!\S)#|['"`()\n]""", re.DOTALL)
_VALUE = "\0"


def script(pieces: Sequence[Piece], posix: bool) -> tuple[str, dict[str, str]]:
    """A script, and the environment variables that it needs.

    A value that a shell could take for syntax is passed in a variable. A shell does not parse what a
    variable holds, so even a wrong guess at the quotes around it cannot run it. Outside quotes, a list
    of words and patterns is split and matched, as it would be if it were pasted in.
    """
    values = [piece.text for piece in pieces if piece.is_value and not _PLAIN.fullmatch(piece.text)]
    if any(_VALUE in piece.text for piece in pieces):
        raise ConfigError("a command cannot hold a NUL character")
    outline = "".join(_VALUE if value and not _PLAIN.fullmatch(text) else text for text, value in pieces)
    variables = {f"FORWARDER_VALUE_{number}": value for number, value in enumerate(values, 1)}
    first, *rest = outline.split(_VALUE)
    for (name, value), context, text in zip(variables.items(), _contexts(outline), rest, strict=True):
        first += _reference(name, value, context if posix else "literal document") + text
    return first, variables


def _reference(name: str, value: str, context: str) -> str:
    words, reference = _WORDS.fullmatch(value), f"${{{name}}}"
    if context == "literal document":
        if words:
            return value
        raise ConfigError(
            "a value with quotes or other punctuation cannot be put into a quoted here-document or a script "
            "for another program; read it from the environment, where every variable is"
        )
    if context == "'":
        return f"'\"{reference}\"'"
    if context not in ('"', "document") and not words:
        log.warning("a value that holds shell syntax is passed to the script as one word, and is not run")
        return f'"{reference}"'
    return reference


def _contexts(outline: str) -> list[str]:
    """For each value in a script: the quote, bracket or here-document that it stands in."""
    found: list[str] = []
    stack, documents, position = [""], [], 0

    def reach(end: int, context: str) -> None:
        nonlocal position
        found.extend([context] * outline.count(_VALUE, position, end))
        position = end

    def find(text: str) -> int:
        return len(outline) if (index := outline.find(text, position)) < 0 else index

    while match := _SYNTAX.search(outline, position):
        reach(match.end(), stack[-1])
        token = match[0]
        if token in ('"', "`") and token == stack[-1]:
            stack.pop()
        elif token in ("$(", "`"):
            stack.append(token[-1])
        elif stack[-1] == '"':
            continue
        elif token in ('"', "("):
            stack.append(token)
        elif token == ")" and stack[-1] == "(":
            stack.pop()
        elif token == "'":
            reach(find("'") + 1, "'")
        elif token == "#":
            reach(find("\n"), "")
        elif match[2]:
            documents.append((match[2], "literal document" if match[1] else "document"))
        elif token == "\n":
            for word, context in documents:
                end = re.compile(rf"^\t*{word}$", re.MULTILINE).search(outline, position)
                reach(end.end() if end else len(outline), context)
            documents.clear()
    reach(len(outline), stack[-1])
    return found


def url(pieces: Sequence[Piece]) -> str:
    """A value at the very start is a URL itself. Any other is one host, path segment or query value."""
    built = ""
    for text, is_value in pieces:
        if is_value and built:
            in_host = re.fullmatch(r"\w+://[^/?#]*", built)
            text = quote(text, safe=":" if in_host else "")
            text = text.replace(".", "%2E") if text in (".", "..") else text
        built += text
    return built
