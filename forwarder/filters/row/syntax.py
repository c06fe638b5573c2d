"""The `where` language of the `row` filter, read into a tree."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NoReturn, TypeAlias

from forwarder.errors import ConfigError

MAX_DEPTH = 100
TEXT_OPERATORS = ("START_WITH", "END_WITH", "INCLUDE", "REGEXP")
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Time:
    """A literal marked as a timestamp: epoch seconds, or text in `format` (None: the standard forms)."""

    value: Decimal | str
    format: str | None = None
    timezone: str = "UTC"


@dataclass(frozen=True)
class Untyped:
    """An `argument` of the older syntax, which takes the type of its column."""

    value: bool | Decimal | str
    format: str | None
    timezone: str


def as_text(value: bool | Decimal | str) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


Constant: TypeAlias = bool | Decimal | str | Time | Untyped


@dataclass(frozen=True)
class Comparison:
    """`operator` is =, <, <=, >, >=, IS NULL or one of TEXT_OPERATORS; `option` says where it was given."""

    column: str
    operator: str
    constant: Constant | None
    option: tuple[str | int, ...] = ("where",)


@dataclass(frozen=True)
class Not:
    operand: "Expression"


@dataclass(frozen=True)
class Junction:
    word: Literal["AND", "OR"]
    operands: list["Expression"]


Expression: TypeAlias = Comparison | Not | Junction

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_TOKEN = re.compile(
    rf"""(?P<number>{NUMBER})(?![\w.]) | (?P<word>[^\W\d][\w$.-]*|\$[\w$.-]*)
      | (?P<symbol><=|>=|<>|!=|==|[=<>()])
      | '(?P<text>(?:[^'\\]|\\.|'')*)' | "(?P<name>(?:[^"\\]|\\.|"")*)" | (?P<end>\Z)""",
    re.VERBOSE | re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_KEYWORDS = {"AND", "OR", "NOT", "IS", "NULL", "TIMESTAMP", "TRUE", "FALSE", "true", "false", *TEXT_OPERATORS}
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "f": "\f", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


def parse_where(source: str) -> Expression:
    parser = _Parser(source)
    expression = parser.either(0)
    if parser.kind != "end":
        parser.expected("AND, OR or the end")
    return expression


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._start = self._end = 0
        self.kind = self._value = ""
        self._advance()

    def _advance(self) -> str:
        """Move to the next token, and return the value of the one that was current."""
        passed = self._value
        self._start = space.end() if (space := _SPACE.match(self._source, self._end)) else self._end
        match = _TOKEN.match(self._source, self._start)
        if match is None:
            character = self._source[self._start]
            self._fail("this quote is not closed" if character in "'\"" else f"unexpected '{character}'")
        self.kind, self._end = str(match.lastgroup), match.end()
        self._value = match[self.kind]
        if self.kind in ("text", "name"):
            self._value = _unquote(self._value, match[0][0])
        elif self.kind == "word":
            self.kind = "symbol" if self._value in _KEYWORDS else "name"
        return passed

    def _fail(self, problem: str) -> NoReturn:
        raise ConfigError(f"syntax error in 'where' at character {self._start + 1}: {problem}", "where")

    def expected(self, what: str) -> NoReturn:
        found = self._source[self._start : self._end]
        hint = " (keywords are upper case)" if found not in _KEYWORDS and found.upper() in _KEYWORDS else ""
        self._fail(f"expected {what}, found {found or 'the end'}{hint}")

    def _accept(self, *symbols: str) -> str | None:
        return self._advance() if self.kind == "symbol" and self._value in symbols else None

    def either(self, depth: int) -> Expression:
        return self._joined("OR", lambda: self._joined("AND", lambda: self._term(depth)))

    def _joined(self, word: Literal["AND", "OR"], operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._accept(word):
            operands.append(operand())
        return Junction(word, operands) if len(operands) > 1 else operands[0]

    def _term(self, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            self._fail(f"nested more than {MAX_DEPTH} deep")
        if self._accept("NOT"):
            return Not(self._term(depth + 1))
        if self._accept("("):
            inner = self.either(depth + 1)
            return inner if self._accept(")") else self.expected("')'")
        comparison, negated = self._column_first() if self.kind == "name" else self._constant_first()
        return Not(comparison) if negated else comparison

    def _column_first(self) -> tuple[Comparison, bool]:
        column = self._advance()
        if self._accept("IS"):
            negated = bool(self._accept("NOT"))
            if not self._accept("NULL"):
                self.expected("NULL")
            return Comparison(column, "IS NULL", None), negated
        if operator := self._accept(*TEXT_OPERATORS):
            text = self._advance() if self.kind == "text" else self.expected("text in single quotes")
            return Comparison(column, operator, text), False
        operator, negated = self._ordering()
        return Comparison(column, operator, self._constant("a value (text goes in single quotes)")), negated

    def _constant_first(self) -> tuple[Comparison, bool]:
        constant = self._constant("a column or a value")
        operator, negated = self._ordering()
        column = self._advance() if self.kind == "name" else self.expected("a column")
        return Comparison(column, _MIRRORED[operator], constant), negated

    def _ordering(self) -> tuple[str, bool]:
        """The operator, and whether it is negated."""
        symbol = self._accept("==", "!=", "<>", *_MIRRORED) or self.expected("an operator")
        return symbol if symbol in _MIRRORED else "=", symbol in ("!=", "<>")

    def _constant(self, wanted: str) -> Constant:
        if truth := self._accept("true", "false", "TRUE", "FALSE"):
            return truth.lower() == "true"
        marked = self._accept("TIMESTAMP")
        if self.kind not in ("text", "number"):
            self.expected(wanted)
        value = self._advance() if self.kind == "text" else Decimal(self._advance())
        return Time(value) if marked else value


def _unquote(body: str, quote: str) -> str:
    """Any other backslash stays, so that a pattern such as '\\d+' reads as it is written."""
    return re.sub(rf"\\(.)|{quote}{quote}", lambda m: _ESCAPES.get(m[1], m[0]) if m[1] else quote, body)
