"""Reading one expression into a tree. Whatever the evaluator lacks is refused here."""

import json
import re
from typing import Any, NoReturn, TypeAlias

from forwarder.errors import ConfigError
from forwarder.workflows.language import moments

MAX_TOKENS = 200
"""In one expression. It bounds the time and the depth of an evaluation."""

Node: TypeAlias = tuple[Any, ...]

_TOKEN = re.compile(
    r"""\s*(\d+(?:\.\d+)?|[^\W\d]\w*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[=!]==?|[<>]=|&&|\|\||\+\+|--|\S)"""
)
_LEVELS = [["||"], ["&&"], ["==", "!=", "===", "!=="], ["<", "<=", ">", ">="], ["+", "-"], ["*", "/", "%"]]
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
_WORDS = {"true": True, "false": False, "null": None}
_MAX_NESTING = 30
_SUPPORTED = "${...} takes variables, comparisons, arithmetic and moment(...); write $${ for a plain ${"


def parse(text: str, start: int) -> tuple[Node, int]:
    """The expression that begins at `start`, and the position after its closing brace."""
    parser = _Parser(text, start)
    node = parser.conditional()
    if parser.token != "}":
        parser.refuse()
    return node, parser.end


class _Parser:
    def __init__(self, text: str, start: int) -> None:
        self._text = text
        self._count = self._nesting = 0
        self.end = start
        self.token = ""
        self._take()

    def _take(self) -> str:
        taken, match = self.token, _TOKEN.match(self._text, self.end)
        if match is None:
            raise ConfigError("a ${ is never closed; write $${ for a plain ${")
        self._count += 1
        if self._count > MAX_TOKENS:
            raise ConfigError(f"an expression has more than {MAX_TOKENS} words and symbols")
        self.token, self.end = match[1], match.end()
        return taken

    def _accept(self, symbol: str) -> bool:
        return self.token == symbol and bool(self._take())

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            self.refuse()

    def refuse(self) -> NoReturn:
        found = "text" if len(self.token) > 1 and self.token[0] in "'\"" else f"'{self.token}'"
        raise ConfigError(f"unexpected {found} in an expression; {_SUPPORTED}")

    def conditional(self) -> Node:
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise ConfigError(f"an expression is nested more than {_MAX_NESTING} levels deep")
        node = self._binary(0)
        if self._accept("?"):
            then = self.conditional()
            self._expect(":")
            node = ("if", node, then, self.conditional())
        self._nesting -= 1
        return node

    def _binary(self, lowest: int) -> Node:
        node = self._unary()
        while (level := _PRECEDENCE.get(self.token, -1)) >= lowest:
            node = ("binary", self._take(), node, self._binary(level + 1))
        return node

    def _unary(self) -> Node:
        if self.token in ("!", "-", "+", "typeof"):
            return ("unary", self._take(), self._unary())
        node = self._primary()
        while True:
            if self._accept("["):
                node = ("member", node, self.conditional())
                self._expect("]")
            elif self._accept("."):
                name = self._name()
                node = self._method(node, name) if self._accept("(") else ("member", node, ("value", name))
            else:
                return node

    def _primary(self) -> Node:
        if self._accept("("):
            node = self.conditional()
            self._expect(")")
            return node
        if self._accept("["):
            return ("list", self._items("]"))
        if self.token[0].isdecimal():
            if re.match(r"0\d", self.token):
                raise ConfigError("a number in an expression may not begin with 0")
            return ("value", float(self._take()))
        if len(self.token) > 1 and self.token[0] in "'\"":
            return ("value", _unquote(self._take()))
        name = self._name()
        if not self._accept("("):
            return ("value", _WORDS[name]) if name in _WORDS else ("variable", name)
        if name != "moment":
            raise ConfigError(f"the function {name}() is not supported; {_SUPPORTED}")
        if len(arguments := self._items(")")) > 1:
            raise ConfigError("moment() takes one ISO 8601 time, and no format")
        return ("moment", arguments)

    def _method(self, owner: Node, name: str) -> Node:
        arguments = self._items(")")
        moments.check_call(name, [node[1] if node[0] == "value" else None for node in arguments])
        return ("method", owner, name, arguments)

    def _name(self) -> str:
        if not self.token.isidentifier():
            self.refuse()
        return self._take()

    def _items(self, closer: str) -> list[Node]:
        items: list[Node] = []
        while not self._accept(closer):
            if items:
                self._expect(",")
            items.append(self.conditional())
        return items


def _unquote(literal: str) -> str:
    swaps = {"\\'": "'", '"': '\\"'}
    body = re.sub(r'\\.|"', lambda match: swaps.get(match[0], match[0]), literal[1:-1])
    try:
        return str(json.loads(f'"{body}"', strict=False))
    except ValueError:
        raise ConfigError("text in an expression has an unsupported backslash escape") from None
