"""Ruby's methods and operators on whole columns."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import msgpack
import pyarrow as pa
import pyarrow.compute as pc

from forwarder.conversions.arrays import floor_divide, only_where, per_distinct
from forwarder.conversions.timestamps import TimestampFormatter
from forwarder.errors import ConfigError
from forwarder.fields import nested
from forwarder.fields.expressions.literals import Constant
from forwarder.fields.expressions.registry import Context, function
from forwarder.fields.expressions.ruby.methods import MARK, METHODS, NANOSECONDS, RAISED
from forwarder.fields.patterns import Pattern
from forwarder.fields.raw import NIL, concatenated, is_map, packed, typed
from forwarder.fields.values import Repeated, Typed, Values, computed, plain_array
from forwarder.kernel.codes import Replaced
from forwarder.pages import RECORDS, TIME
from protocol.native.heads import array_head, map_head

FALSE, TRUE = b"\xc2", b"\xc3"
_FALSY = pa.array([NIL, FALSE])
_formatter = lru_cache(256)(TimestampFormatter)


def _is_truthy(raw: pa.Array) -> pa.Array:
    """Null where it raised."""
    return only_where(raw.is_valid(), pc.invert(pc.is_in(raw, _FALSY)))


def _booleans(value: Values) -> pa.Array | None:
    """If it is known to be nothing else, and so need not go through msgpack."""
    array = plain_array(value)
    return array if array is not None and array.type == pa.bool_() and not array.null_count else None


@function("RUBY FIELD")
def _field(value: Values) -> Values:
    return typed(value.raw.fill_null(NIL)) if value.raw.null_count else value


@function("RUBY RESULT")
def _result(context: Context, value: Values, problem: str) -> Values:
    if _booleans(value) is not None:
        return value
    if value.raw.null_count:
        context.failed.append((value.raw.is_null(), problem))
    return typed(value.raw)


@function("RUBY IF")
def _if(condition: Values, then: Values, otherwise: Values) -> Values:
    return typed(pc.if_else(_is_truthy(condition.raw), then.raw, otherwise.raw))


@function("RUBY ||")
def _or(one: Values, other: Values) -> Values:
    return _if(one, one, other)


@function("RUBY &&")
def _and(one: Values, other: Values) -> Values:
    return _if(one, other, one)


@function("RUBY !")
def _not(value: Values) -> Values:
    booleans = _booleans(value)
    return computed(pc.invert(_is_truthy(value.raw) if booleans is None else booleans))


@function("RUBY RESCUE")
def _rescue(value: Values, otherwise: Values) -> Values:
    return typed(pc.coalesce(value.raw, otherwise.raw))


@function("RUBY ARRAY")
def _array(first: Values, *items: Values) -> Values:
    """`first` only gives the number of rows."""
    return typed(concatenated(pa.repeat(array_head(len(items)), len(first)), *(one.raw for one in items)))


@function("RUBY HASH")
def _hash(first: Values, *parts: Values) -> Values:
    return typed(concatenated(pa.repeat(map_head(len(parts) // 2), len(first)), *(one.raw for one in parts)))


@function("RUBY TEXT")
def _interpolated(*parts: Values) -> Values:
    return computed(pc.binary_join_element_wise(*(_call("to_s", part).strings for part in parts), ""))


@function("RUBY .")
def _method(name: str, value: Values, *arguments: Values) -> Values:
    return _call(name, value, *arguments)


@function("RUBY &.")
def _unless_nil(name: str, value: Values, *arguments: Values) -> Values:
    return typed(pc.if_else(pc.equal(value.raw, NIL), NIL, _call(name, value, *arguments).raw))


def _call(name: str, *values: Values) -> Values:
    """The rows that the short cut leaves are computed once for each distinct set of values."""
    constants = [one.literal.scalar.as_py() for one in values[1:] if isinstance(one, Constant)]
    short_cut = _SHORT_CUTS.get((name, len(constants))) if len(constants) == len(values) - 1 else None
    done = short_cut(values[0], *constants) if short_cut else None
    if done is not None and not done.null_count:
        return typed(done) if done.type == pa.binary() else Typed(done)
    given = concatenated(array_head(len(values)), *(one.raw for one in values))
    if done is None:
        return typed(per_distinct(given, partial(_once, METHODS[name]), pa.binary()))
    rest = per_distinct(only_where(done.is_null(), given), partial(_once, METHODS[name]), pa.binary())
    return typed(pc.coalesce(done if done.type == pa.binary() else packed(done), rest))


def _once(method: Callable[..., Any], given: bytes) -> bytes | None:
    try:
        values = msgpack.unpackb(given, strict_map_key=False, unicode_errors="surrogateescape")
        # Fluentd's strings may arrive as msgpack's binary type.
        values = [one.decode(errors="surrogateescape") if type(one) is bytes else one for one in values]
        return bytes(msgpack.packb(method(*values), unicode_errors="surrogateescape"))
    except RAISED:
        return None


def _of_key(value: Values, key: Any) -> pa.Array | None:
    if not isinstance(key, str):
        return None
    return only_where(is_map(value.raw), nested.read(value.raw, (key,)).fill_null(NIL))


def _has_key(value: Values, key: Any) -> pa.Array | None:
    return (
        only_where(is_map(value.raw), nested.read(value.raw, (key,)).is_valid()) if type(key) is str else None
    )


def _on_ascii(change: Callable[[pa.Array], pa.Array], value: Values) -> pa.Array:
    return only_where(pc.string_is_ascii(value.strings), change(value.strings))


def _with_text(work: Callable[[pa.Array, str], pa.Array], value: Values, text: Any) -> pa.Array | None:
    return work(value.strings, text) if isinstance(text, str) and text else None


def _with_integer(work: Callable[[pa.Array, int], pa.Array], value: Values, number: Any) -> pa.Array | None:
    return work(value.integers, number) if type(number) is int and number > 0 else None


def _to_s(value: Values) -> pa.Array:
    return (
        pc.coalesce(value.strings, value.integers.cast(pa.string()))
        if value.strings.null_count
        else value.strings
    )


def _equals(value: Values, other: Any) -> pa.Array | None:
    return pc.equal(value.strings, other) if isinstance(other, str) else _with_integer(pc.equal, value, other)


# Each takes the receiver and constant arguments. It gives msgpack or a typed column, with null for no answer.
_SHORT_CUTS: dict[tuple[str, int], Callable[..., pa.Array | None]] = {
    ("[]", 1): _of_key,
    ("dig", 1): _of_key,
    ("key?", 1): _has_key,
    ("to_s", 0): _to_s,
    ("to_i", 0): lambda value: value.integers,
    ("to_f", 0): lambda value: value.floats,
    ("nil?", 0): lambda value: pc.equal(value.raw, NIL),
    ("length", 0): lambda value: pc.utf8_length(value.strings).cast(pa.int64()),
    ("empty?", 0): lambda value: pc.equal(value.strings, ""),
    ("upcase", 0): partial(_on_ascii, pc.ascii_upper),
    ("downcase", 0): partial(_on_ascii, pc.ascii_lower),
    ("strip", 0): lambda value: pc.utf8_trim(value.strings, " \t\n\v\f\r\0"),
    ("include?", 1): partial(_with_text, pc.match_substring),
    ("start_with?", 1): partial(_with_text, pc.starts_with),
    ("end_with?", 1): partial(_with_text, pc.ends_with),
    ("==", 1): _equals,
    ("<", 1): partial(_with_integer, pc.less),
    ("<=", 1): partial(_with_integer, pc.less_equal),
    (">", 1): partial(_with_integer, pc.greater),
    (">=", 1): partial(_with_integer, pc.greater_equal),
    ("/", 1): partial(_with_integer, lambda numbers, by: floor_divide(numbers, by)[0]),
    ("%", 1): partial(_with_integer, lambda numbers, by: floor_divide(numbers, by)[1]),
}


def _searched(text: Values, found: pa.Array, takes_nil: bool) -> Values:
    """nil where nothing was found. Only a string can be searched, or for some methods nil."""
    allowed = text.strings.is_valid()
    allowed = pc.or_(allowed, pc.equal(text.raw, NIL)) if takes_nil else allowed
    return typed(only_where(allowed, packed(found).fill_null(NIL)))


@function("RUBY MATCH?")
def _matches(context: Context, text: Values, pattern: Pattern) -> Values:
    return computed(context.result_of(pattern.search(text.strings)))


@function("RUBY =~")
def _position(context: Context, text: Values, pattern: Pattern) -> Values:
    marked = context.result_of(pattern.replace(text.strings, MARK, Replaced.FIRST))
    before = pc.list_element(pc.split_pattern(marked, MARK, max_splits=1), 0)
    found = only_where(pc.match_substring(marked, MARK), pc.utf8_length(before).cast(pa.int64()))
    return typed(only_where(text.raw.is_valid(), packed(found).fill_null(NIL)))


@function("RUBY GROUP")
def _group(context: Context, text: Values, pattern: Pattern, group: int | str, takes_nil: int = 0) -> Values:
    try:
        found = context.result_of(pattern.capture(text.strings, group))
    except ConfigError:
        if isinstance(group, str):
            raise
        found = pa.nulls(len(text), pa.string())
    return _searched(text, found, bool(takes_nil))


@function("RUBY REPLACE")
def _replace(context: Context, text: Values, pattern: Pattern, replacement: str, everywhere: int) -> Values:
    what = Replaced.ALL if everywhere else Replaced.FIRST
    return computed(context.result_of(pattern.replace(text.strings, replacement, what)))


@function("RUBY NANOSECONDS")
def _nanoseconds(time: Values) -> Values:
    assert isinstance(time, Typed)
    return Typed(time.array.cast(RECORDS.field(TIME).type).cast(pa.int64()))


@function("RUBY NOW")
def _now(context: Context, rows: Values) -> Values:
    return Repeated(pa.scalar(int(context.now * 10**6) * (NANOSECONDS // 10**6)), len(rows))


@function("RUBY STRFTIME")
def _strftime(time: Values, zone: Values, format: str, in_utc: str) -> Values:
    times = time.integers.cast(RECORDS.field(TIME).type)
    zones: Sequence[str] = (
        [str(zone.value)] if isinstance(zone, Constant) else zone.strings.drop_null().unique().to_pylist()
    )

    def formatted(name: str) -> pa.Array:
        text = _formatter(f"ruby:{in_utc if name == 'UTC' else format}", name).format(times)
        return text if len(zones) == 1 else only_where(pc.equal(zone.strings, name), text)

    return computed(reduce(pc.coalesce, map(formatted, zones or ["UTC"])))
