import math

import msgpack
import pyarrow as pa
import pytest

from forwarder import records
from forwarder.errors import DataError
from forwarder.records import Kind
from tests.support.wire import event_time, packed, pairs


def json_line(record):
    return bytes(records.to_json_lines(pa.array([record]))).decode()


def test_each_view_is_null_where_the_kind_differs():
    held = [None, True, -5, 2.5, "é", b"line", b"\xff", [1, "a"], 2**63]
    values = records.lift(pa.array([b"skipped", packed({}), *(packed({"k": v}) for v in held)])[1:], "k")
    assert values.kinds.to_pylist() == [*range(Kind.STRING + 1), *range(Kind.STRING, Kind.OTHER + 1)]

    def present(view):
        return {row: value for row, value in enumerate(view.to_pylist()) if value is not None}

    assert present(values.booleans) == {2: True}
    assert present(values.integers) == {3: -5}
    assert present(values.floats) == {3: -5.0, 4: 2.5}
    assert present(values.strings) == {5: "é", 6: "line"}
    assert values.text.to_pylist() == [
        None,
        None,
        "true",
        "-5",
        "2.5",
        "é",
        "line",
        "\ufffd",
        '[1,"a"]',
        str(2**63),
    ]
    assert values.json.to_pylist()[:6] == [None, "null", "true", "-5", "2.5", '"é"']
    assert values.raw.to_pylist() == [None, *map(packed, held)]


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        (b"\xa4a\xe6\x97b", '"a\ufffdb"'),
        (packed(b"\xffline"), '"\ufffdline"'),
        (packed(event_time(1, 2)), '{"ext":0,"hex":"0000000100000002"}'),
        (packed(msgpack.Timestamp(1)), '{"ext":-1,"hex":"00000001"}'),
        (packed([math.nan, math.inf, -math.inf]), "[null,null,null]"),
        (packed([1.0, 1e16, 2**64 - 1]), "[1.0,1e+16,18446744073709551615]"),
        (msgpack.packb(0.1, use_single_float=True), "0.10000000149011612"),
        (
            pairs(7, 1, None, 2, True, 3, 1.5, 4, b"bin", 5, [1], 6),
            '{"7":1,"null":2,"true":3,"1.5":4,"bin":5,"9101":6}',
        ),
        (pairs("a", 1, "a", 2), '{"a":1,"a":2}'),
    ],
    ids=["invalid UTF-8", "bin", "ext", "timestamp", "NaN", "numbers", "float32", "odd keys", "duplicates"],
)
def test_what_json_cannot_hold_follows_the_stated_rule(value, printed):
    record = b"\x81\xa1k" + value
    assert json_line(record) == f'{{"k":{printed}}}\n'
    assert records.lift_raw(pa.array([record]), "k").to_pylist() == [value]


def test_as_text_the_floats_without_digits_have_names():
    rows = pa.array([packed({"k": value}) for value in (math.nan, math.inf, -math.inf)])
    assert records.lift(rows, "k").text.to_pylist() == ["NaN", "Infinity", "-Infinity"]


def test_only_top_level_keys_are_lifted():
    rows = pa.array([packed({"outer": {"k": 1}, "kk": 2, "other": "k"})])
    assert records.lift_json(rows, "k").to_pylist() == [None]


def test_json_keeps_nulls_and_takes_no_rows():
    assert records.to_json(pa.array([packed(1), None], pa.large_binary())).to_pylist() == ["1", None]
    nothing = pa.array([], pa.binary())
    assert (records.to_json_lines(nothing), len(records.lift(nothing, "k").floats)) == (b"", 0)


@pytest.mark.parametrize(
    ("record", "complaint"),
    [(packed([1]), "not a map"), (b"\x81\xa1k", "cut short"), (b"\x80\x80", "bytes follow")],
)
def test_a_malformed_record_is_a_data_error(record, complaint):
    with pytest.raises(DataError, match=complaint):
        records.lift(pa.array([record]), "k")
