"""Java's regular expressions, which Embulk's files hold, rewritten for the engines here.

Values are matched by RE2, inside Arrow; names are matched by Python's `re`. Whatever an engine would
read differently from Java is rewritten, or refused by name.
"""

import re
from itertools import pairwise
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.errors import ConfigError

LINE_BREAKS = "\n\r\x85\u2028\u2029"
_FINAL_BREAK = f"(?:\r\n|[{LINE_BREAKS}])?"

_SETS = {
    "s": " \t-\r",
    "h": " \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    "v": "\n-\r\x85\u2028\u2029",
}
_ASCII_SETS = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "ASCII": r"\x00-\x7f",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "Punct": r"!-/:-@\[-`{-\~",
    "Graph": r"!-\~",
    "Print": r" -\~",
    "Blank": " \t",
    "Cntrl": r"\x00-\x1f\x7f",
    "XDigit": "0-9a-fA-F",
    "Space": _SETS["s"],
}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "a": "\a", "e": "\x1b"}
_TOKEN = re.compile(
    r"""\\Q.*?(?:\\E|\Z) | \\[pP](?:\{[^}]*\}|.) | \\k<\w+> | \\0(?:[0-3][0-7]{2}|[0-7]{1,2}) | \\c.
      | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2} | \\u[0-9a-fA-F]{4}
      | \\x(?:[0-9a-fA-F]{2}|\{[0-9a-fA-F]{1,5}\}) | \\b\{g\} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
_GROUP = re.compile(r"\(\?(?:(<?[=!]|>)|<([a-zA-Z][a-zA-Z0-9]*)>|([a-zA-Z]*)(?:-([a-zA-Z]*))?([:)]))")
_REPEAT = re.compile(r"(?:[*+?]|\{\d+(?:,\d*)?\})([?+]?)")
_GROUP_NAMES = {
    "=": "lookahead",
    "!": "lookahead",
    "<=": "lookbehind",
    "<!": "lookbehind",
    ">": "an atomic group",
}


class ValueRegex:
    """A pattern for whole columns of text. `option` is the config key that holds it."""

    def __init__(self, pattern: str, *option: str | int) -> None:
        translation = _Translation(pattern, option, backtracking=False)
        self._pattern = translation.run()
        # RE2 cannot look ahead, so `$` takes a final line break into a group and a replacement puts it back.
        self._breaks = "".join(f"\\{group + 1}" for group in range(min(translation.ends, 9)))
        try:
            self.search(pa.array([""]))
        except pa.ArrowInvalid as error:
            translation.fail(str(error).removeprefix("Invalid regular expression: "))

    def search(self, text: pa.Array) -> pa.Array:
        return pc.match_substring_regex(text, self._pattern)

    def replace(self, text: pa.Array, by: str) -> pa.Array:
        return pc.replace_substring_regex(text, self._pattern, by + self._breaks)


def name_regex(pattern: str, *option: str | int) -> re.Pattern[str]:
    translation = _Translation(pattern, option, backtracking=True)
    try:
        return re.compile(translation.run(), re.ASCII)
    except (re.error, OverflowError) as error:
        translation.fail(getattr(error, "msg", str(error)))


def name_replacement(replacement: str, regex: re.Pattern[str], *option: str | int) -> str:
    """Java's replacement text, with `$1` and `${name}`, as a template for `regex.sub`."""

    def rewrite(match: re.Match[str]) -> str:
        escaped, digits, name = match.groups()
        if escaped:
            return escaped.replace("\\", "\\\\")
        if name in regex.groupindex:
            return rf"\g<{name}>"
        # A group's number is the longest run of digits that names a group.
        for size in range(len(digits or ""), 0, -1):
            if int(digits[:size]) <= regex.groups:
                return rf"\g<{int(digits[:size])}>{digits[size:]}"
        raise ConfigError(
            f"'{match[0]}' in the replacement names no group; write \\$ for a dollar sign", *option
        )

    return re.sub(r"\\(.)|\$([0-9]+)|\$\{(\w+)\}|[$\\]", rewrite, replacement, flags=re.DOTALL)


class _Translation:
    def __init__(self, pattern: str, option: tuple[str | int, ...], backtracking: bool) -> None:
        self._pattern = pattern
        self._option = option
        self._backtracking = backtracking
        self._at = 0
        self._flags: list[set[str]] = [set()]  # One set for each open group.
        self.ends = 0

    def fail(self, reason: str) -> NoReturn:
        raise ConfigError(f"regular expression '{self._pattern}': {reason}", *self._option) from None

    def _refuse(self, what: str) -> NoReturn:
        self.fail(f"{what} is not supported")

    def _take(self, regex: re.Pattern[str]) -> re.Match[str] | None:
        if match := regex.match(self._pattern, self._at):
            self._at = match.end()
        return match

    def _token(self) -> str:
        match = self._take(_TOKEN)
        return match[0] if match else self.fail("a '[' is not closed")

    def run(self) -> str:
        parts = []
        while self._at < len(self._pattern):
            if group := self._take(_GROUP):
                parts.append(self._group(*group.groups()))
            elif repeat := self._take(_REPEAT):
                if repeat[1] == "+" and not self._backtracking:
                    self._refuse(f"the possessive quantifier '{repeat[0]}'")
                parts.append(repeat[0])
            else:
                parts.append(self._atom(self._token()))
        return "".join(parts)

    def _group(
        self, special: str | None, name: str | None, on: str | None, off: str | None, end: str | None
    ) -> str:
        flags = set(self._flags[-1])
        if end != ")":
            self._flags.append(flags)
        if special:
            return f"(?{special}" if self._backtracking else self._refuse(_GROUP_NAMES[special])
        if name:
            return f"(?P<{name}>" if self._backtracking else "(?:"
        on, off = on or "", off or ""
        for flag in on + off:
            if flag not in ("is" if self._backtracking else "isu"):
                self._refuse(f"the flag (?{flag})")
        self._flags[-1] = (flags | set(on)) - set(off)
        case = "-i" if "i" in off else "i" if "i" in on else ""
        return f"(?{case}{end}" if case or end == ":" else ""

    def _atom(self, token: str) -> str:
        if token == "(":
            self._flags.append(set(self._flags[-1]))
            return "(" if self._backtracking else "(?:"
        if token == ")":
            self._flags.pop()
            return ")" if self._flags else self.fail("a ')' closes nothing")
        if token == "[":
            return self._class()
        if token == ".":
            return "(?s:.)" if "s" in self._flags[-1] else f"[^{LINE_BREAKS}]"
        if token in ("$", r"\Z"):
            return self._end()
        if token in ("^", "|", r"\A", r"\b", r"\B"):
            return token
        if token == r"\z":
            return r"\Z" if self._backtracking else token
        if token == r"\R":
            return f"(?:\r\n|[{_SETS['v']}])"
        if token == "{":
            self.fail("a '{' starts no repetition; write \\{ for the character")
        if re.fullmatch(r"\\[1-9]|\\k<\w+>", token):
            if not self._backtracking:
                self._refuse(f"the backreference {token}")
            return f"(?P={token[3:-1]})" if token[1] == "k" else f"(?:{token})"
        if members := self._set(token):
            return f"[^{members}]" if token[1].isupper() else f"[{members}]"
        return self._escape(token)

    def _end(self) -> str:
        if self._backtracking:
            return rf"(?={_FINAL_BREAK}\Z)"
        if not re.match(r"\)*(\||\Z)", self._pattern[self._at :]):
            self._refuse("'$' before more of the pattern")
        self.ends += 1
        return rf"({_FINAL_BREAK})\z"

    def _class(self) -> str:
        negated = self._pattern.startswith("^", self._at)
        self._at += negated
        parts: list[str] = []
        while (token := self._token()) != "]" or not parts:
            if token == "[":
                self._refuse("a character class inside another")
            if token == "&" and self._pattern.startswith("&", self._at):
                self._refuse("the class intersection '&&'")
            if members := self._set(token):
                # A hyphen beside a set is a character, never a range.
                parts.append(_complement(members) if token[1].isupper() else members)
                if self._pattern.startswith("-", self._at):
                    parts.append(self._escape(self._token()))
            else:
                parts.append(token if token == "-" else self._escape(token))
        return f"[{'^' * negated}{''.join(parts)}]"

    def _set(self, token: str) -> str | None:
        """The members of a set such as \\s or \\p{Alpha}, as the inside of a class."""
        if token[:2] in (r"\p", r"\P"):
            return _ASCII_SETS.get(token[3:-1])
        if len(token) == 2 and token[0] == "\\":
            return {"d": "0-9", "w": "a-zA-Z0-9_", **_SETS}.get(token[1].lower())
        return None

    def _escape(self, token: str) -> str:
        if token[:2] in (r"\p", r"\P"):
            name = token[2:].strip("{}")
            known = re.fullmatch(r"(?:Is|gc=)?([LMNPSZ][a-z]?|C[cfo])|(?:Is|sc=|script=)([A-Z][a-z]+)", name)
            if self._backtracking or not known:
                self._refuse(f"the character property {token}")
            return f"{token[:2]}{{{known[1] or known[2]}}}"
        text = self._literal(token)
        if self._flags[-1] & {"i", "u"} == {"i"} and not self._backtracking:
            for character in text:
                if not character.isascii() and character.lower() != character.upper():
                    self._refuse(f"'{character}' under (?i) without (?u)")
        return "".join(rf"\x{ord(c):02x}" if c.isascii() and not c.isalpha() else c for c in text)

    def _literal(self, token: str) -> str:
        if token == "\\":
            self.fail("it ends in a backslash")
        kind, rest = token[1:2], token[2:]
        if not (kind.isascii() and kind.isalnum()):
            return token[-1]
        if kind in _CONTROLS:
            return _CONTROLS[kind]
        if kind == "Q":
            return rest.removesuffix(r"\E")
        if rest and kind in "x0c":
            return chr(ord(rest) ^ 64 if kind == "c" else int(rest.strip("{}"), 16 if kind == "x" else 8))
        if not rest or kind != "u":
            self._refuse(f"the escape {token}")
        try:
            return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
        except UnicodeDecodeError:
            self._refuse(f"the lone surrogate {token}")


def _complement(members: str) -> str:
    """The inside of a class that holds every other character. No set here has a member past U+3000."""
    inside = re.compile(f"[{members}]")
    codes = [-1, *(code for code in range(0x3001) if inside.match(chr(code))), 0x110000]
    gaps = [(low + 1, high - 1) for low, high in pairwise(codes) if high - low > 1]
    return "".join("-".join(rf"\x{end:02x}" if end < 128 else chr(end) for end in gap) for gap in gaps)
