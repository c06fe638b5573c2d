"""Regular expressions on whole columns, by PCRE2, with a limit on the work for each text."""

import re
from array import array
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import kernel
from forwarder.errors import ConfigError
from forwarder.kernel.buffers import column_of, flags_array, present_array, run, string_array, valid_bytes
from forwarder.kernel.codes import Buffer, Column, Outcome, Piece, Replaced
from forwarder.kernel.libraries import link_pcre2

TOO_COSTLY = "a pattern needs too many steps for the text"

# From pcre2.h, under Ruby's letters.
_FLAGS = {"i": 0x8, "m": 0x20, "x": 0x80}
_LINE_ANCHORS, _NAMED_GROUPS_ONLY = 0x400, 0x2000
_SLASHED = re.compile(r"/(.*)/([imx]*)", re.DOTALL)
_TOKEN = re.compile(
    r"""\\Q.*?(?:\\E|\Z) | \(\?\#[^)]*\) | \[:\^?[a-z]+:\] | \{,[0-9]+\}
      | \(\?(?:P?<(?![=!])(?P<group>[^>]+)>|'(?P<quoted>[^']+)')
      | \\(?P<use>[kg])<(?P<used>[^>]+)> | \(\?P=(?P<repeated>[^)]+)\)
      | \(\?(?P<flags>[imx]*-?[imx]*)(?=[:)])
      | \\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w | \\u(?:[0-9a-fA-F]{4}|\{[0-9a-fA-F]+\})
      | \\[pP]\{\w+\} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
_IN_CLASS = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\[:\^?[a-z]+:\]|\\u(?:\w{4}|\{\w+\})|\\[pP]\{\w+\}|\\.|&&\[|.", re.DOTALL
)
_CLOSES_TWICE = re.compile(r"(?:[^][\\]|\\.)+\](?:[^][\\]|\\.)*\]")
"""After a `[` in a class, this makes it Java's inner class rather than PCRE2's plain character."""
_SET = re.compile(r"\\[dDsSwWhHpP].*|\[:.*")
_POSIX = re.compile("alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit")
_REFERENCE = re.compile(r"[$\\]([0-9])|\$\{([^}]+)\}|\\k<([^>]+)>|\\([\\$])")


class Found(NamedTuple):
    values: pa.Array
    too_costly: pa.Array
    """The rows in which the search was given up. Their values are null."""


class Pattern:
    """With `ruby`, which holds its flags, `^` and `$` match at each line, `(?m)` lets `.` match a line
    break, and `\\h` is a hexadecimal digit. Raises ConfigError."""

    def __init__(self, source: str, ruby: str | None = None) -> None:
        link_pcre2()
        self._source = source
        translation = _Translation(source, ruby is not None)
        text, names = translation.run(), translation.names
        options = sum(_FLAGS[flag] for flag in set(ruby or ""))
        if ruby is not None:
            options |= _LINE_ANCHORS | (_NAMED_GROUPS_ONLY if names else 0)
        try:
            self._compiled, self._count, numbers = kernel.compile_pattern(
                text.encode(), options, [f"g{place}".encode() for place in range(len(names))]
            )
        except ValueError as error:
            translation.fail(str(error))
        self.groups: dict[str, tuple[int, ...]] = {}
        """The numbers of the groups of each name."""
        for name, number in zip(names, array("i", bytes(numbers)), strict=True):
            if number > 0:  # or it stood in a comment
                self.groups[name] = (*self.groups.get(name, ()), number)

    def search(self, text: pa.Array) -> Found:
        """Booleans, null where the text is."""
        outcomes = self._replace(text, [], Replaced.NOTHING)[0]
        matched, costly = _are(outcomes, Outcome.MATCHED), _are(outcomes, Outcome.TOO_COSTLY)
        if text.null_count or costly.true_count:
            matched = pc.if_else(pc.and_(text.is_valid(), pc.invert(costly)), matched, None)
        return Found(matched, costly)

    def extract(self, text: pa.Array) -> Found:
        """For each match, a msgpack map of the named groups that took part in it."""
        pieces: list[Piece] = [(name.encode(), *numbers) for name, numbers in self.groups.items()]
        outcomes, maps = run(kernel.extract, *column_of(text), valid_bytes(text), self._compiled, pieces)
        return Found(present_array(maps), _are(outcomes, Outcome.TOO_COSTLY))

    def capture(self, text: pa.Array, group: str | int | None = None) -> Found:
        """What a group matched: by default the first, or the whole match if there is none."""
        numbers = self._numbers(min(self._count, 1) if group is None else group)
        outcomes, texts = self._replace(text, [(b"", *numbers)], Replaced.TEXT)
        return Found(string_array(texts, _are(outcomes, Outcome.MATCHED)), _are(outcomes, Outcome.TOO_COSTLY))

    def replace(self, text: pa.Array, replacement: str, what: Replaced = Replaced.ALL) -> Found:
        r"""In the replacement, a group is `$1`, `\1`, `${name}` or `\k<name>`."""
        pieces: list[Piece] = []
        position = 0
        for match in _REFERENCE.finditer(replacement):
            before, position = replacement[position : match.start()] + (match[4] or ""), match.end()
            numbers = () if match[4] else self._numbers(int(match[1]) if match[1] else match[2] or match[3])
            pieces.append((before.encode(), *numbers))
        outcomes, texts = self._replace(text, [*pieces, (replacement[position:].encode(),)], what)
        costly = _are(outcomes, Outcome.TOO_COSTLY)
        return Found(string_array(texts, pc.and_(text.is_valid(), pc.invert(costly))), costly)

    def _numbers(self, group: str | int) -> tuple[int, ...]:
        if isinstance(group, str) and group in self.groups:
            return self.groups[group]
        if isinstance(group, int) and 0 <= group <= self._count:
            return (group,)
        raise ConfigError(f"regular expression '{self._source}' has no group {group!r}")

    def _replace(self, text: pa.Array, pieces: list[Piece], what: Replaced) -> tuple[Buffer, Column]:
        return run(kernel.replace, *column_of(text), valid_bytes(text), self._compiled, pieces, what)


def _are(outcomes: Buffer, outcome: Outcome) -> pa.Array:
    return flags_array(outcomes, outcome, outcome)


compiled = lru_cache(512)(Pattern)


def as_written(text: str) -> Pattern:
    """Between slashes, as Fluentd's configs have them, a pattern is Ruby's."""
    return compiled(*slashed.groups()) if (slashed := _SLASHED.fullmatch(text)) else compiled(text)


class _Translation:
    """Rewrites what Ruby and Java allow and PCRE2 does not. Groups get names that PCRE2 can take."""

    def __init__(self, source: str, ruby: bool) -> None:
        self._source, self._ruby = source, ruby
        self._at = 0
        self.names: list[str] = []

    def fail(self, reason: str) -> NoReturn:
        shown = self._source if len(self._source) <= 200 else f"{self._source[:200]}..."
        raise ConfigError(f"regular expression '{shown}': {reason}") from None

    def _take(self, tokens: re.Pattern[str]) -> re.Match[str]:
        match = tokens.match(self._source, self._at) or self.fail("a '[' is not closed")
        self._at = match.end()
        return match

    def run(self) -> str:
        parts = []
        while self._at < len(self._source):
            parts.append(self._outside(self._take(_TOKEN)))
        return "".join(parts)

    def _outside(self, match: re.Match[str]) -> str:
        token = match[0]
        if name := match["group"] or match["quoted"]:
            self.names.append(name)
            return f"(?<g{len(self.names) - 1}>"
        if (name := match["used"] or match["repeated"]) in self.names:
            last = max(place for place, known in enumerate(self.names) if known == name)
            return f"\\{match['use'] or 'k'}<g{last}>"
        if token == "[":
            return self._class()
        if self._ruby and match["flags"]:
            return token.replace("m", "s")
        if self._ruby and token.startswith("{,"):
            return "{0" + token[1:]
        return f"[{members}]" if (members := self._posix(token)) else _character(token)

    def _class(self) -> str:
        negated = self._source.startswith("^", self._at)
        self._at += negated
        tokens: list[str] = []
        depth = 1
        while True:
            token = self._take(_IN_CLASS)[0]
            is_inner = token == "[" and (self._ruby or bool(_CLOSES_TWICE.match(self._source, self._at)))
            if token == "&&[" or (is_inner and self._source.startswith("^", self._at)):
                self.fail("an intersection or a negated class inside a class is not supported")
            if is_inner:
                depth += 1
            elif token != "]" or not tokens:
                tokens.append(token)
            elif not (depth := depth - 1):
                break
        parts = []
        for place, token in enumerate(tokens):
            # A hyphen beside a set is a character, never a range.
            beside_set = token == "-" and any(map(_SET.fullmatch, tokens[max(place - 1, 0) : place + 2]))
            parts.append(r"\-" if beside_set else self._posix(token) or _character(token))
        return f"[{'^' * negated}{''.join(parts)}]"

    def _posix(self, token: str) -> str | None:
        r"""A set such as \p{Alpha}, as it stands inside a class."""
        name = "xdigit" if self._ruby and token in (r"\h", r"\H") else token[3:-1].lower()
        if token[:2] in (r"\p", r"\P", r"\h", r"\H") and _POSIX.fullmatch(name):
            return f"[:{'^' * token[1].isupper()}{name}:]"
        return None


def _character(token: str) -> str:
    if not token.startswith(r"\u") or len(token) == 2:
        return token
    if token.count(r"\u") == 2:
        high, low = token[2:6], token[8:]
        with suppress(ValueError):
            return rf"\x{{{0x10000 + (int(high, 16) - 0xD800 << 10) + int(low, 16) - 0xDC00:x}}}"
    return rf"\x{{{token[2:].strip('{}')}}}"
