"""The forward output against servers that are not forward-receivers."""

import struct
import time
from contextlib import closing

import msgpack
import pyarrow as pa
import pytest

from forwarder import records
from forwarder.contract import Task, Transaction
from forwarder.errors import ForwarderError
from forwarder.pages import TIMESTAMP
from forwarder.registry import load_plugin
from tests.support.jobs import forward
from tests.support.servers import free_port
from tests.support.sinks import ForwardSink


def send(section, *pages):
    """Gives the rows that were rejected."""
    output, rejected = load_plugin("output", section), []
    txn = Transaction("a run", pages[0].schema, started_at=1700000000.5)
    output.check(txn.schema)
    output.begin(txn)
    assert not output.exactly_once
    with closing(output.open(txn, Task(0, 0, rejected.append))) as writer:
        for page in pages:
            writer.write(page)
        reports = [writer.finish()]
    output.prepare(txn, reports)
    output.commit(txn, reports)
    return rejected


def numbered(*ids):
    return pa.record_batch({"id": ids})


def event_time(seconds, nanoseconds):
    return msgpack.ExtType(0, struct.pack(">II", seconds, nanoseconds))


@pytest.mark.parametrize("compress", [None, "gzip"])
def test_rows_go_as_entries_timed_by_a_column_or_by_the_jobs_start(compress):
    page = pa.record_batch({"id": [1, 2], "at": pa.array([1_000_002, None], TIMESTAMP)})
    with ForwardSink() as sink:
        send(forward(sink, time_key="at", compress=compress), page)
    assert sink.events == [
        ("test.rows", event_time(1, 2000), {"id": 1, "at": "1970-01-01T00:00:01.000002Z"}),
        ("test.rows", event_time(1700000000, 500_000_000), {"id": 2, "at": None}),
    ]


def test_messages_fit_fluent_bits_default_buffer():
    page = pa.record_batch({"id": range(5000), "text": ["x" * (id % 2000) for id in range(5000)]})
    with ForwardSink() as sink:
        send(forward(sink), page)
    assert [record["id"] for record in sink.records] == list(range(5000))
    assert max(sink.sizes) < 1_024_000


def test_agents_events_keep_their_tags_times_and_order():
    def events(tag, *ids):
        entries = b"".join(msgpack.packb([event_time(id, 123456789), {"id": id}]) for id in ids)
        return next(records.pages(entries, tag, 0, ids[0]))[0]

    page = pa.concat_batches([events("b", 1, 2), events("a", 3), events("b", 4)])
    with ForwardSink() as sink:
        send({"type": "forward", "servers": [{"port": sink.port}]}, page)
    assert sink.events == [
        (tag, event_time(id, 123456789), {"id": id}) for tag, id in [("a", 3), ("b", 1), ("b", 2), ("b", 4)]
    ]


def test_acks_count_however_they_are_split_or_joined():
    def reply(connection, ack):
        connection.sendall(msgpack.packb({"ack": "unknown"}) + msgpack.packb({}) + ack[:5])
        time.sleep(0.01)
        connection.sendall(ack[5:])

    with ForwardSink(reply=reply) as sink:
        send(forward(sink), *map(numbered, range(5)))
    assert [record["id"] for record in sink.records] == [0, 1, 2, 3, 4]
    assert sink.connections == 2, "one to begin, one for the task"


def test_an_ack_with_an_unknown_id_does_not_count_and_retries_are_bounded(capsys):
    def reply(connection, ack):
        is_rows = len(ack) > 25
        connection.sendall(msgpack.packb({"ack": "unknown"}) * 100 if is_rows else ack)

    with ForwardSink(reply=reply) as sink, pytest.raises(ForwarderError, match="no ack: silent for 0.2 s"):
        send(forward(sink, ack_timeout=0.2, retry_timeout=1), numbered(1))
    assert 2 <= len(sink.records) < 10
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_row_over_the_peers_limit_is_rejected_and_its_neighbours_arrive():
    texts = ["small"] * 5 + ["x" * 200_000] + ["small"] * 5
    with ForwardSink(limit=100_000) as sink:
        (rejected,) = send(forward(sink), pa.record_batch({"id": range(11), "text": texts}))
    assert [record["id"] for record in sink.records] == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert rejected.rows["id"].to_pylist() == [5]
    assert "takes no message as large as this row's" in rejected.reasons[0]
    assert sink.connections < 50


def test_a_server_that_is_only_failing_gets_no_row_rejected():
    failures = [1] * 4

    def reply(connection, ack):
        if len(ack) > 25 and failures and failures.pop():
            raise ConnectionError
        connection.sendall(ack)

    with ForwardSink(reply=reply) as sink:
        assert send(forward(sink), numbered(1)) == []
    assert failures == []


def test_rows_fail_over_to_a_standby():
    with ForwardSink() as standby:
        send(forward({"port": free_port()}, {"port": standby.port, "standby": True}), numbered(1, 2))
    assert standby.records == [{"id": 1}, {"id": 2}]
