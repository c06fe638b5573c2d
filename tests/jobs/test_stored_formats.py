"""What earlier releases stored and sent still works, and what a later one did is refused."""

import json
import os
import socket

import msgpack
import pytest

from tests.support import ROOT
from tests.support.jobs import copies, csv_source, files, forward, ids, job, leftovers, report, route, rows
from tests.support.servers import free_port

SAMPLE = ROOT / "tests" / "data" / "transactions-v1"


@pytest.fixture
def receiver(tmp_path, daemon):
    """A daemon, yet to be started, in the folder that the sample left."""
    port = free_port()
    for name, text in json.loads((SAMPLE / "files.json").read_text()).items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("$FOLDER", str(tmp_path)).replace("$PORT", str(port)))
    os.utime(tmp_path / "in" / "a.csv", (1700000000, 1700000000))
    return daemon(route() | {"listen": {"port": port}}, start=False)


def recorded_messages():
    with (SAMPLE / "wire.bin").open("rb") as file:
        return list(msgpack.Unpacker(file))


def exchange(receiver, data, count):
    with socket.create_connection(("127.0.0.1", receiver.port)) as connection:
        connection.sendall(data)
        acks = (ack for ack in msgpack.Unpacker(connection.makefile("rb", buffering=0)) if ack["ack"])
        return [next(acks)["fanout"] for _ in range(count)]


def test_runs_stored_by_version_1_are_settled(tmp_path, forwarder, receiver):
    source = csv_source(tmp_path)
    receiver.start()

    job(tmp_path, files("local"), copies(remote=forward(receiver)), source=source, name="decided")
    assert forwarder("cleanup", "job.yml", "-c", "diff.yml").returncode == 0
    assert ids(tmp_path / "local") == ids(tmp_path / "private") == ids(receiver.folder / "out") == [1, 2]
    assert "last_path: in/a.csv" in (tmp_path / "diff.yml").read_text()
    assert [reject["text"] for reject in rows(tmp_path / ".forwarder" / "rejects")] == ["oops,x"]

    (staged,) = (tmp_path / "resumed").glob(".forwarder-*/.0.0.0")
    inode = staged.stat().st_ino
    job(tmp_path, files("resumed"), source=source, name="resumable")
    assert forwarder("run", "job.yml", "-r", "resume.json").returncode == 0
    assert (tmp_path / "resumed" / "part_000.00.jsonl").stat().st_ino == inode

    job(tmp_path, forward(receiver), source=source, name="recorded")
    assert forwarder("run", "job.yml", "--run-id", "first", "--report", "report.json").returncode == 0
    assert report(tmp_path)["out"]["written"] == 2
    assert ids(receiver.folder / "out") == [1, 2]
    assert leftovers(tmp_path) == []


def test_a_job_sent_by_version_1_is_committed_once(receiver):
    sent = (SAMPLE / "wire.bin").read_bytes()
    receiver.start()
    *_, commit, release = messages = recorded_messages()
    remembered = exchange(receiver, msgpack.packb(commit) + msgpack.packb(release), 2)
    assert ids(receiver.folder / "out") == [], "the sample's receipt says that it has committed"

    next(receiver.folder.rglob("*.receipt")).unlink()
    answers = exchange(receiver, sent, len(messages))

    assert [answer for answer in remembered + answers if "failure" in answer] == []
    assert ids(receiver.folder / "out") == [1, 2]


def test_an_unknown_version_is_refused_and_nothing_is_changed(tmp_path, forwarder, receiver):
    for record in leftovers(tmp_path):
        if record.is_file():
            record.write_text(record.read_text().replace('"version": 1', '"version": 2'))
    before = leftovers(tmp_path)
    job(tmp_path, files("local"), source=csv_source(tmp_path), name="decided")

    for result in (forwarder("run", "job.yml"), receiver.run("run")):
        assert result.returncode == 1
        assert "has format version 2, and this release reads version 1" in result.stderr
    assert leftovers(tmp_path) == before


def test_calls_of_an_unknown_version_and_broken_pages_are_refused(receiver):
    begin, _, opening, page, *_ = recorded_messages()
    next(receiver.folder.rglob("*.receipt")).unlink()
    receiver.start()

    page[1] = page[1].replace(b"xx", b"\xff\xff")
    *_, answer = exchange(receiver, b"".join(map(msgpack.packb, [begin, opening, page])), 3)
    assert "a page is not one valid Arrow record batch" in answer["message"]

    begin[2]["fanout"]["version"] = 2
    (answer,) = exchange(receiver, msgpack.packb(begin), 1)
    assert "the sender speaks version 2 of the job extension and the receiver version 1" in answer["message"]
