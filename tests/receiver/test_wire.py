"""What agents send, through a live daemon."""

import base64
import gzip
import hashlib
import json
import socket
from datetime import UTC, datetime

import msgpack
import pytest
from fluent import asyncsender, sender

from protocol.compression import compress
from tests.receiver.harness import TIME, event_time, numbered, route, until
from tests.support import ROOT

RECORDINGS = sorted((ROOT / "tests/data/wire").glob("*.bin"))


@pytest.fixture
def live(site):
    return site.configure(route(tag_key="tag", time_key="time")).start()


@pytest.fixture(params=["whole", "a byte at a time"])
def feed(request, live):
    """Sends a stream, stops the daemon, and gives all that it replied."""

    def feed(stream):
        with live.connect() as client:
            client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if request.param != "whole":
                server = live.daemon.server
                server.read_buffer = server.read_buffer[:1]  # or the kernel would join the bytes again
            client.send(stream)
            client.socket.shutdown(socket.SHUT_WR)
            replies = b"".join(iter(lambda: client.socket.recv(65536), b""))
        live.stop()
        return replies

    return feed


def iso(nanoseconds):
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"


def pack(*messages):
    return b"".join(map(msgpack.packb, messages))


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_recording(live, feed, recording):
    expected = json.loads(recording.with_suffix(".json").read_text())
    assert feed(recording.read_bytes()) == pack(*({"ack": chunk} for chunk in expected["acks"]))
    events = [e["record"] | {"tag": e["tag"], "time": iso(e["time_ns"])} for e in expected["events"]]
    assert sorted(live.records(), key=lambda r: r["tag"]) == sorted(events, key=lambda r: r["tag"])
    assert live.rejects() == []


def test_acks_echo_each_kind_of_id(live, feed):
    ids = ["0123456789abcdef" * 2, base64.b64encode(bytes(16)).decode() + "\n", bytes(range(240, 256))]
    replies = feed(pack(*(["a", numbered([n]), {"chunk": id}] for n, id in enumerate(ids))))
    assert replies == pack(*({"ack": id} for id in ids))
    assert live.numbers() == [0, 1, 2]


def test_an_ack_comes_in_one_piece(live):
    with live.connect() as client:
        client.send(pack(["a", numbered([1]), {"chunk": "x" * 200}]))
        assert client.socket.recv(512) == pack({"ack": "x" * 200})


def test_an_id_alone_never_marks_a_repeat(live, feed):
    sent = [("a", 1), ("b", 1), ("a", 2), ("a", 1)]
    assert (
        feed(pack(*([tag, numbered([n]), {"chunk": "same"}] for tag, n in sent))) == pack({"ack": "same"}) * 4
    )
    assert sorted((record["tag"], record["n"]) for record in live.records()) == sorted(sent[:3])


def test_metadata_and_group_markers(live, feed):
    entries = [
        [[event_time(0xFFFFFFFF), {"schema": "otlp"}], {"resource": {}}],
        [[event_time(TIME, 5), {"level": 1}], {"n": 1}],
        [TIME + 1, {"n": 2}],
        [[event_time(0xFFFFFFFE), {}], {}],
    ]
    packed = pack(*entries)
    feed(pack(["a", entries], ["a", packed], ["a", gzip.compress(packed), {"compressed": "gzip"}]))
    times = [(1, iso(TIME * 10**9 + 5)), (2, iso((TIME + 1) * 10**9))]
    assert [(record["n"], record["time"]) for record in live.records()] == times * 3
    assert live.rejects() == []


def test_options_that_mislead(live, feed):
    feed(pack(["a", numbered([1, 2]), {"size": 999, "compressed": "text", "extra": 1}], None))
    assert live.numbers() == [1, 2]


def test_each_form_of_time(live, feed):
    times = [TIME, TIME + 0.25, event_time(TIME, 123456789), "soon"]
    feed(pack(["a", [[time, {"n": n}] for n, time in enumerate(times)]]))
    assert [r["time"] for r in live.records()] == [iso(TIME * 10**9 + ns) for ns in (0, 250000000, 123456789)]
    (reject,) = live.rejects()
    assert "time" in reject["reason"]
    assert (reject["route"], reject["tag"], reject["record"]) == ("main", "a", ["soon", {"n": 3}])


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_many_members(live, feed, compression):
    body = b"".join(compress(numbered([n]), compression) for n in range(5))
    feed(pack(["a", body, {"compressed": compression}]))
    assert live.numbers() == list(range(5))


def test_the_json_form_gets_json_acks(live, feed):
    assert json.loads(feed(json.dumps(["a", TIME, {"n": 1}, {"chunk": "c"}]).encode())) == {"ack": "c"}
    assert live.numbers() == [1]


def test_records_leave_as_they_came(site):
    records = [{"n": 1, "a": None}, {"n": "two"}, {"b": [1, {"c": 2.5}], "n": 2**64 - 1}, {}]
    site.start().send("a", [[TIME, record] for record in records])
    assert site.await_records(4) == records


def test_invalid_utf8_is_replaced_in_text_and_harms_no_neighbour(site):
    site.start().send("a", b"\x92\x01\x81\xa1s\xa3a\xffb" + numbered([1]))
    assert site.await_records(2) == [{"s": "a\ufffdb"}, {"n": 1}]


def test_metrics_and_traces_are_set_aside(live, feed):
    payloads = [["a", pack({"meta": n}), {"fluent_signal": n, "chunk": str(n)}] for n in (1, 2)]
    assert feed(pack(*payloads, ["a", TIME, {"n": 1}])) == pack({"ack": "1"}, {"ack": "2"})
    assert live.numbers() == [1]
    assert [line["signal"] for line in live.logged("not logs")] == ["metrics", "traces"]
    assert [msgpack.unpackb(base64.b64decode(r["entry"])) for r in live.rejects()] == [p[1] for p in payloads]
    assert "metrics" in live.rejects()[0]["reason"]


@pytest.mark.parametrize(
    "broken",
    [
        b"\xc1",
        b"GET / HTTP/1.1\r\n\r\n",
        pack(["a", numbered([7])[:-1], {"chunk": "cut"}]),
        pack(["a", b"not gzip", {"chunk": "bad", "compressed": "gzip"}]),
    ],
)
def test_broken_framing_closes_that_connection_only(live, broken):
    with live.connect() as bystander, live.connect() as client:
        client.send(pack(["a", numbered([1]), {"chunk": "good"}]) + broken)
        assert [client.reply(), client.reply()] == [{"ack": "good"}, None]
        assert bystander.acked("a", numbered([2]))
        peer = "{}:{}".format(*client.socket.getsockname())
    live.stop()
    assert live.numbers() == [1, 2]
    assert [line["peer"] for line in live.logged("closing a connection")] == [peer]


@pytest.mark.parametrize("encode", [bytes.hex, lambda digest: base64.b64encode(digest).decode()])
@pytest.mark.parametrize(("nanoseconds", "stored"), [(0, 2), (1, 1)])
def test_a_content_hash_with_whole_seconds_is_kept_twice(live, encode, nanoseconds, stored):
    entries = pack([event_time(TIME, nanoseconds), {"n": 1}])
    for _ in range(2):
        live.send("a", entries, encode(hashlib.sha512(entries).digest()[:16]))
    live.stop()
    assert live.numbers() == [1] * stored


def test_fluent_bits_ids_are_known_when_they_hash_what_it_does_not_send(live):
    stored = pack(*([[event_time(), {"metadata": n}], {"n": n}] for n in (1, 2)))
    for _ in range(2):
        live.send("a", numbered([1, 2]), hashlib.sha512(stored).hexdigest()[:32], fluent_signal=0)
        live.send("a", numbered([3, 4]), "0123456789abcdef" * 2)
    live.stop()
    assert live.numbers() == [1, 1, 2, 2, 3, 4]


@pytest.mark.parametrize("module", [sender, asyncsender])
@pytest.mark.parametrize("unix", [False, True])
def test_fluent_logger(site, module, unix):
    site.configure(route(tag_key="tag"), listen={"path": "socket"} if unix else {"port": 0}).start()
    address = {"host": "unix://socket"} if unix else {"host": "127.0.0.1", "port": site.port}
    logger = module.FluentSender("app", nanosecond_precision=unix, **address)
    assert all(logger.emit("web", {"n": n, "text": "é日"}) for n in range(200))
    logger.close()
    until(lambda: len(site.records()) >= 200)
    assert site.records() == [{"n": n, "text": "é日", "tag": "app.web"} for n in range(200)]
