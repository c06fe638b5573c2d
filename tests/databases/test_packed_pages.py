"""Pages that PostgreSQL is sure to take are staged whole, and nothing that it could refuse is among them."""

from datetime import UTC, date, datetime
from random import Random

import pyarrow as pa
import pytest

from forwarder.errors import DataError, ForwarderError
from tests.databases.driving import Run, load, page

COUNT = 1000


def numbers(start=0, count=COUNT):
    return page(id=pa.arange(start, start + count))


def staging(run):
    return f"fwd_{run.txn.key}_rows"


@pytest.mark.parametrize("mode", ["insert", "truncate_insert", "replace"])
def test_the_winners_pages_and_rows_arrive_once(postgresql, mode):
    row = (1, -0.5, True, "é\\\n", b"\0\xff", date(1, 1, 1), datetime(9999, 12, 31, tzinfo=UTC), None)
    rows = page(**{f"c{place}": [None, value] * COUNT for place, value in enumerate(row)})
    run = Run(postgresql.config(table="t", mode=mode, after_load="SELECT 1"), rows.schema).begin()
    run.attempt(0, rows)
    run.stage(rows, rows.slice(0, 2), rows.slice(COUNT)).begin().stage(rows)
    assert postgresql.sql(f"SELECT count(*) FROM {staging(run)}") == [(6,)]
    run.prepare().prepare().commit().commit().release()
    found = postgresql.sql("SELECT *, count(*) FROM t GROUP BY 1, 2, 3, 4, 5, 6, 7, 8 ORDER BY 1")
    assert found == [(*row, 2501), (*[None] * 8, 2501)]


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("varchar(3)", pa.array(["ééé", "abcd"])),
        ("char(2)", pa.array(["ab", "abc"])),
        ("text", pa.array([b"a", b"\xff"]).view(pa.string())),
        ("text NOT NULL", pa.array(["a", None])),
        ("json", pa.array(["1", "{"])),
        ("smallint", pa.array([1, 2**15])),
        ("date", pa.array([0, -(2**22)], pa.date32())),
        ("timestamptz", pa.array([0, -(2**62)], pa.timestamp("us", "UTC"))),
        ("positive", pa.array([1, -1])),
        ("bigint CHECK (v > 0)", pa.array([1, -1])),
        ("bigint UNIQUE", pa.array([1, 2])),
    ],
)
def test_what_the_server_refuses_still_fails_before_the_decision(postgresql, type, values):
    postgresql.sql("CREATE DOMAIN positive AS bigint CHECK (VALUE > 0)", f"CREATE TABLE t (v {type})")
    with pytest.raises(DataError):
        load(postgresql.config(table="t", mode="insert"), page(v=values.take([0] * COUNT + [1])))


@pytest.mark.parametrize("count", [1, COUNT])
def test_a_value_too_long_for_an_index_fails_before_the_decision(postgresql, count):
    postgresql.sql("CREATE TABLE t (v text)", "CREATE INDEX ON t (v)")
    config, fits = postgresql.config(table="t", mode="insert"), page(v=["a"] * count + ["a" * 9000])
    load(config, fits)  # The server compresses it.
    run = Run(config, fits.schema).begin().stage(page(v=["a"] * count + [Random(0).randbytes(3000).hex()]))
    with pytest.raises(ForwarderError, match="index row"):
        run.prepare()
    assert postgresql.sql("SELECT count(*) FROM t") == [(count + 1,)]


def test_a_missing_page_or_a_new_key_fails_before_the_decision(postgresql):
    run = (
        Run(postgresql.config(table="t", mode="insert"), numbers().schema).begin().stage(numbers(), numbers())
    )
    postgresql.sql("ALTER TABLE t ADD UNIQUE (id)")
    with pytest.raises(DataError, match="duplicate key"):
        run.prepare()
    postgresql.sql(f"DELETE FROM {staging(run)} WHERE forwarder_position__ = 0")
    with pytest.raises(ForwarderError, match="2000 rows were staged"):
        run.prepare()


def test_a_type_that_changes_before_the_commit_is_followed(postgresql):
    run = Run(postgresql.config(table="t", mode="insert"), numbers().schema)
    output = run.output()
    run.output = lambda: output
    run.begin().stage(numbers()).prepare()
    postgresql.sql("ALTER TABLE t ALTER id TYPE float8")  # Of the same width in the binary format.
    run.commit()
    assert postgresql.sql("SELECT count(*), max(id) FROM t") == [(COUNT, COUNT - 1)]


@pytest.mark.parametrize("copy_size", [1, 3000, 10**9])
def test_pages_keep_their_order_across_copies_and_formats(postgresql, monkeypatch, copy_size):
    monkeypatch.setattr("forwarder.connectors.postgresql.load._COPY_SIZE", copy_size)
    monkeypatch.setattr("forwarder.connectors.postgresql.load._ENCODED_COPY_SIZE", 15_000)
    nulls = page(id=pa.nulls(COUNT, pa.int64()))  # Only these still go in the binary format.
    pages = [numbers(), numbers(COUNT), nulls, nulls, numbers(2 * COUNT), nulls]
    run = Run(postgresql.config(table="t", mode="insert"), nulls.schema).begin().stage(*pages).prepare()
    postgresql.sql("ALTER TABLE t ALTER id TYPE numeric")
    run.commit()
    expected = [(id,) for each in pages for id in each["id"].to_pylist()]
    assert postgresql.sql("SELECT id FROM t ORDER BY ctid") == expected


def test_a_staging_table_with_no_column_for_pages_takes_rows(postgresql):
    run = Run(postgresql.config(table="t", mode="insert"), numbers().schema).begin()
    postgresql.sql(f"ALTER TABLE {staging(run)} DROP forwarder_page__")
    run.stage(numbers()).prepare().commit()
    assert postgresql.sql("SELECT count(*) FROM t") == [(COUNT,)]


def test_pages_pass_through_a_pooler(postgresql, pgbouncer):
    load(postgresql.config(table="t", mode="insert", port=pgbouncer.port), numbers(), numbers(COUNT))
    assert postgresql.sql("SELECT count(DISTINCT id) FROM t") == [(2 * COUNT,)]
