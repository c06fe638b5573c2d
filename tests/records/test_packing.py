from datetime import UTC, date, datetime, time
from decimal import Decimal

import msgpack
import pyarrow as pa
import pytest

from forwarder import pages, records
from forwarder.errors import DataError
from tests.support.wire import event_time, packed

NOON = datetime(2024, 2, 29, 12, 0, 0, 500, UTC)


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        (pa.null(), None, None),
        (pa.bool_(), True, True),
        (pa.int8(), -128, -128),
        (pa.int64(), -(2**63), -(2**63)),
        (pa.uint64(), 2**64 - 1, 2**64 - 1),
        (pa.float32(), 0.5, 0.5),
        (pa.string(), "é" * 40_000, "é" * 40_000),
        (pa.large_string(), "", ""),
        (pa.string_view(), "text", "text"),
        (pa.dictionary(pa.int8(), pa.string()), "text", "text"),
        (pa.binary(), b"\xff", b"\xff"),
        (pa.binary(2), b"ab", b"ab"),
        (pages.TIMESTAMP, NOON, "2024-02-29T12:00:00.000500Z"),
        (pa.timestamp("us", "Asia/Tokyo"), NOON, "2024-02-29T12:00:00.000500Z"),
        (pa.timestamp("s"), datetime(9999, 12, 31), "9999-12-31T00:00:00"),
        (pa.date32(), date(2024, 2, 29), "2024-02-29"),
        (pa.time32("s"), time(1, 2, 3), "01:02:03"),
        (pa.duration("ms"), 1500, 1500),
        (pa.decimal128(10, 2), Decimal("-0.50"), "-0.50"),
        (pa.decimal128(38, 10), Decimal("-1E-10"), "-0.0000000001"),
        (pa.decimal128(38, 10), Decimal("9" * 28 + ".5"), "9" * 28 + ".5000000000"),
        (pa.list_(pa.list_(pa.int32())), [[1, None], None, []], [[1, None], None, []]),
        (pa.large_list(pa.string()), ["a"] * 16, ["a"] * 16),
        (pa.list_(pa.int8(), 2), [1, 2], [1, 2]),
        (pa.struct({"a": pa.int8(), "b": pa.string()}), {"a": 1}, {"a": 1, "b": None}),
        (pa.map_(pa.string(), pa.int8()), [("a", 1), ("b", None)], {"a": 1, "b": None}),
        (pa.json_(), '{"a": [1]}', {"a": [1]}),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_each_type_is_packed_with_nulls_and_from_a_slice(type, value, expected):
    values = pa.array([value, None, value, value], type)
    assert records.pack(values[1:3]).to_pylist() == [packed(None), packed(expected)]
    assert records.pack(values[:0]).to_pylist() == []


def test_rows_become_maps_and_json_columns_become_structure():
    schema = pa.schema([pages.column("id", "long"), pages.column("j", "json"), pages.column("s", "string")])
    page = pa.record_batch([[1, 2], ['{"a":[1.5]}', None], ["[1]", None]], schema=schema)
    assert records.from_rows(page).to_pylist() == [
        packed({"id": 1, "j": {"a": [1.5]}, "s": "[1]"}),
        packed({"id": 2, "j": None, "s": None}),
    ]


def test_what_cannot_be_packed_is_a_data_error():
    with pytest.raises(DataError, match="not valid JSON"):
        records.pack(pa.array(["{"]), json=True)
    with pytest.raises(DataError, match="years 1 to 9999"):
        records.pack(pa.array([2**60], pages.TIMESTAMP))


def test_entries_become_pages_and_the_same_entries_again():
    good = [packed([event_time(1700000000, n), {"n": n}]) for n in range(3)]
    body = bytearray(good[0] + packed(["soon", {}]) + good[1] + good[2])
    ((page, bad),) = records.pages(body, "app.web", 0, first_index=5)
    body[:] = b""
    page.validate(full=True)
    assert page.schema == pages.RECORDS
    assert page.column(pages.TAG).to_pylist() == ["app.web"] * 3
    assert (page.column(pages.INDEX).to_pylist(), bad[0].position) == ([5, 7, 8], 6)
    assert records.to_entries(page[1:]).to_pylist() == good[1:]
    emptied = records.with_records(page, records.keep(page.column(pages.RECORD), []))
    assert records.to_entries(emptied)[2].as_py() == packed([event_time(1700000000, 2), {}])


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pa.array([NOON, None], pages.TIMESTAMP), event_time(1709208000, 500_000)),
        (pa.array([date(1970, 1, 2), None]), event_time(86400)),
        (pa.array([1700000000, None], pa.uint32()), event_time(1700000000)),
        (pa.array([1700000000.123, None]), event_time(1700000000, 123_000_000)),
    ],
    ids=["timestamp", "date", "integer", "float"],
)
def test_rows_take_their_time_from_a_column_or_else_the_default(times, expected):
    page = pa.record_batch({"at": times})

    def sent(*time_column):
        return [
            msgpack.unpackb(entry)[0] for entry in records.rows_to_entries(page, 7, *time_column).to_pylist()
        ]

    assert sent(0) == [expected, event_time(0, 7)]
    assert sent() == [event_time(0, 7)] * 2


@pytest.mark.parametrize("value", [-1, 2**32, 1700000000000, float("nan"), "soon", datetime(9999, 1, 1)])
def test_a_time_that_an_event_cannot_have_is_a_data_error(value):
    with pytest.raises(DataError, match="1970 (to|and) 2106"):
        records.rows_to_entries(pa.record_batch({"at": [value]}), 0, 0)
