"""The value of an expression, by JavaScript's rules. Where those give NaN, it is an error."""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from forwarder.errors import ConfigError, nearest
from forwarder.workflows.language import moments
from forwarder.workflows.language.syntax import Node

MAX_LENGTH = 1 << 20
"""Characters in the text that expressions make of one setting."""

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": math.fmod,
}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def evaluate(node: Node, variables: Mapping[str, Any]) -> Any:
    def value(child: Node) -> Any:
        return evaluate(child, variables)

    match node:
        case ("value", constant):
            return constant
        case ("variable", name):
            if name not in variables:
                raise ConfigError(f"the variable '{name}' is not set; {nearest(name, sorted(variables))}")
            return variables[name]
        case ("list", items):
            values = [value(item) for item in items]
            check_length(sum(len(text(each)) for each in values))
            return values
        case ("member", owner, key):
            return _member(value(owner), text(value(key)))
        case ("if", condition, then, otherwise):
            return value(then if _truth(value(condition)) else otherwise)
        case ("unary", "typeof", operand):
            unset = operand[0] == "variable" and operand[1] not in variables
            return "undefined" if unset else _type(value(operand))
        case ("unary", "!", operand):
            return not _truth(value(operand))
        case ("unary", sign, operand):
            return _ARITHMETIC[sign](0, _number(value(operand)))
        case ("binary", "&&" | "||" as symbol, left, right):
            first = value(left)
            return value(right) if _truth(first) == (symbol == "&&") else first
        case ("binary", symbol, left, right):
            return _binary(symbol, value(left), value(right))
        case ("moment", arguments):
            return moments.make(ZoneInfo(variables["timezone"]), *map(value, arguments))
        case ("method", owner, name, arguments):
            return moments.call(value(owner), name, [text(value(argument)) for argument in arguments])
    raise AssertionError(node)


def text(value: Any) -> str:
    """How a value appears in a setting: null as nothing, and what is not text as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, datetime):
        return moments.as_json(value)
    return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))


def plain(value: Any) -> Any:
    """The value in JSON's types."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return int(value)
    return moments.as_json(value) if isinstance(value, datetime) else value


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise ConfigError(f"expressions make more than {MAX_LENGTH:,} characters of one setting")


def _member(owner: Any, key: str) -> Any:
    if isinstance(owner, dict):
        return owner.get(key)
    if isinstance(owner, list | str) and key == "length":
        return len(owner)
    if isinstance(owner, list | str) and re.fullmatch("[0-9]{1,9}", key):
        return owner[int(key)] if int(key) < len(owner) else None
    raise ConfigError(f"cannot read '{key[:40]}' of {'null' if owner is None else 'this ' + _type(owner)}")


def _type(value: Any) -> str:
    names: dict[type, str] = {bool: "boolean", int: "number", float: "number", str: "string"}
    return names.get(type(value), "object")


def _truth(value: Any) -> bool:
    return isinstance(value, list | dict) or bool(value)


def _as_number(value: Any) -> float:
    if isinstance(value, datetime):
        return round(value.timestamp() * 1000)
    if isinstance(value, str):
        value = value.strip()
        return float(value or 0) if not value or _NUMBER.fullmatch(value) else math.nan
    return math.nan if isinstance(value, list | dict) else float(value or 0)


def _number(value: Any) -> float:
    if math.isnan(number := _as_number(value)):
        raise ConfigError(f"an expression needs a number, and this {_type(value)} is not one")
    return number


def _binary(symbol: str, left: Any, right: Any) -> Any:
    if symbol[0] in "=!":
        return _equal(left, right, strict=len(symbol) == 3) == (symbol[0] == "=")
    if symbol in _ORDER:
        both_text = isinstance(left, str) and isinstance(right, str)
        return _ORDER[symbol](left, right) if both_text else _ORDER[symbol](_number(left), _number(right))
    if symbol == "+" and (isinstance(left, str) or isinstance(right, str)):
        if any(isinstance(side, list | dict | datetime) for side in (left, right)):
            raise ConfigError("a list, a map or an unformatted moment cannot be added to text")
        parts = ["null" if side is None else text(side) for side in (left, right)]
        check_length(sum(map(len, parts)))
        return "".join(parts)
    try:
        result = _ARITHMETIC[symbol](_number(left), _number(right))
    except (ArithmeticError, ValueError):
        result = math.inf
    if not math.isfinite(result):
        raise ConfigError("an expression divides by zero, or its result is too large")
    return result


def _equal(left: Any, right: Any, strict: bool) -> bool:
    if "object" in (_type(left), _type(right)):
        return left is right
    if _type(left) == _type(right):
        return bool(left == right)
    return not strict and _as_number(left) == _as_number(right)
