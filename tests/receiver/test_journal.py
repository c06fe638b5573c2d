"""Resends, damage, a full disk and format versions."""

import errno
import gzip
import os
import shutil
from types import SimpleNamespace

import msgpack
import pytest

from forwarder.errors import ForwarderError, Interrupted
from receiver import broker, spool
from receiver.journal import store
from receiver.journal.resends import ResendWindow
from tests.receiver.harness import files, noise, numbered, route, until
from tests.support import ROOT

SAMPLE = ROOT / "tests/data/journal-v1"


@pytest.fixture
def stalled(site):
    """A route whose output is down until the file `down` is removed."""
    (site.path / "down").touch()
    return site.configure(route(out=files(type="fussy", down_while="down")))


def deliver(site):
    (site.path / "down").unlink()
    site.start().stop()


def test_a_resend_is_stored_once_across_restarts_and_deleted_segments(site):
    site.configure(journal={"max_size": 8000})
    for run in range(3):
        site.start().send("a", numbered([0]), "the chunk")
        site.send("a", numbered([run + 1], text=noise(2000)))
        site.send("a", numbered([run + 10]))
        site.stop()
        assert site.daemon.broker.intake.writer.counts.repeats == min(run, 1)
        assert run == 0 or not any(b"\xa1n\x00" in path.read_bytes() for path in site.segments())
    assert site.numbers() == [0, 1, 2, 3, 10, 11, 12]


def test_a_resend_is_known_whatever_its_mode_and_compression(site):
    site.start().send("a", numbered([1, 2]), "id")
    site.send("a", gzip.compress(numbered([1, 2])), "id", compressed="gzip")
    site.send("a", [msgpack.unpackb(numbered([n])) for n in (1, 2)], "id")
    site.stop()
    assert site.numbers() == [1, 2]


def test_the_resend_window_is_bounded_in_memory_and_on_disk(tmp_path):
    path, keys = tmp_path / "resends", [n.to_bytes(16, "big") for n in range(100)]
    for start in range(0, 100, 4):
        window = ResendWindow(path, 10)
        assert [key for key in keys if key in window] == keys[max(0, start - 10) : start]
        for key in keys[start : start + 4]:
            window.add(key)
        window.save()
        assert path.stat().st_size <= 16 + 2 * 10 * 16
        with path.open("ab") as file:
            file.write(b"torn")


def test_damaged_files_are_kept_and_named_and_all_intact_data_is_delivered(stalled):
    site = stalled
    for run in range(5):
        site.start()
        for n in range(3):
            site.send("a", numbered([10 * run + n], text="x" * 100))
        site.stop()
    cut, zeroed, empty, flipped, whole = site.segments()
    cut.write_bytes(cut.read_bytes()[:-20])
    zeroed.write_bytes(zeroed.read_bytes()[:-50] + bytes(50))
    empty.write_bytes(b"")
    flipped.write_bytes(flipped.read_bytes()[:50] + b"?" + flipped.read_bytes()[51:])
    damaged = {path.name: path.read_bytes() for path in (cut, zeroed, empty, flipped)}
    deliver(site)
    assert site.numbers() == [0, 1, 10, 11, 31, 32, 40, 41, 42]
    assert {path.name: path.read_bytes() for path in site.data.glob("damaged/*")} == damaged
    assert sorted(os.path.basename(line["file"]) for line in site.logged("is damaged")) == sorted(damaged)
    assert set(site.segments()) <= {whole}


def test_a_file_that_a_crash_left_before_its_first_write_is_no_damage(stalled):
    site = stalled
    site.start().send("a", numbered([1]))
    site.stop()
    (site.data / f"journal/{int(site.segments()[-1].stem) + 1:020}.journal").touch()
    deliver(site)
    assert (site.numbers(), site.logged("damaged")) == ([1], [])


@pytest.mark.parametrize("kept", [0, 10, -5])
def test_a_chunk_lost_with_the_last_files_tail_can_be_sent_again(stalled, kept):
    site = stalled
    site.start().send("a", numbered([1]), "id")
    site.stop()
    (last,) = site.segments()
    last.write_bytes(last.read_bytes()[:kept])
    site.start().send("a", numbered([1]), "id")
    site.stop()
    deliver(site)
    assert site.numbers() == [1]


def test_a_copy_of_the_journal_inside_a_record_is_never_taken_for_frames(stalled):
    site = stalled
    site.start().send("a", numbered([1]))
    (file,) = site.segments()
    first = file.read_bytes()
    site.send("a", numbered([2], copy=first))
    site.stop()
    file.write_bytes(first + b"????" + file.read_bytes()[len(first) + 4 :])
    deliver(site)
    assert site.numbers() == [1]


class FullDisk:
    def __init__(self, real):
        self.real, self.full, self.refusals = real, True, 0

    def __call__(self, *arguments, **options):
        if self.full:
            self.refusals += 1
            raise OSError(errno.ENOSPC, "No space left on device")
        return self.real(*arguments, **options)


@pytest.mark.parametrize("call", ["write_at", "sync_data"])
@pytest.mark.parametrize("earlier", [[], [0]])
def test_a_full_disk_is_a_pause_and_never_an_ack(site, monkeypatch, call, earlier):
    site.start().send("a", numbered(earlier))
    monkeypatch.setattr(store, call, disk := FullDisk(getattr(store, call)))
    with site.connect() as client:
        client.send(msgpack.packb(["a", numbered([1]), {"chunk": "c"}]))
        until(lambda: site.logged("cannot write the journal"))
        client.socket.settimeout(0.05)
        with pytest.raises(TimeoutError):
            client.reply()
        client.socket.settimeout(60)
        disk.full = False
        assert client.reply() == {"ack": "c"}
    site.stop()
    site.start().stop()
    assert site.numbers() == [*earlier, 1]
    assert not site.logged("damaged")


def test_a_disk_smaller_than_the_journal_frees_itself_once_the_output_is_back(stalled, monkeypatch):
    site = stalled

    def small_disk(path):
        return SimpleNamespace(total=20_000, free=20_000 - site.daemon.broker.journal.size)

    monkeypatch.setattr(spool.shutil, "disk_usage", small_disk)
    with site.start().connect() as client:
        assert client.acked("a", numbered([1], text=noise(10_000)))
        client.send(msgpack.packb(["a", numbered([2], text=noise(9500)), {"chunk": "c"}]))
        assert "nearly full" in until(lambda: site.logged("cannot write the journal"))[0]["error"]
        (site.path / "down").unlink()
        assert client.reply() == {"ack": "c"}
    site.stop()
    assert site.numbers() == [1, 2]


def test_a_message_that_cannot_be_spooled_is_refused_and_can_be_sent_again(site, monkeypatch):
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", disk := FullDisk(spool.tempfile.TemporaryFile))
    site.configure(limits={"max_buffered": 1000}).start()
    message = msgpack.packb(["a", numbered(range(9000)), {"chunk": "c"}])
    with site.connect() as client:
        client.send(message[:40_000])
        assert client.reply() is None
    assert "No space left" in site.logged("closing a connection")[0]["reason"]
    disk.full = False
    site.send("a", numbered(range(9000)), "c")
    site.stop()
    assert site.numbers() == list(range(9000))


def test_spools_never_take_the_room_that_their_messages_need_in_the_journal(site, monkeypatch):
    monkeypatch.setattr(spool.shutil, "disk_usage", lambda _: SimpleNamespace(total=200_000, free=110_000))
    intake = site.configure(limits={"max_buffered": 1000}).start().daemon.broker.intake
    message = msgpack.packb(["a", numbered([1], text=noise(60_000)), {"chunk": "c"}])
    with site.connect() as first, site.connect() as second:
        first.send(message[:-1])
        until(lambda: intake.spooled == len(message) - 1)
        second.send(message[:-1])
        assert second.reply() is None
        first.send(message[-1:])
        assert first.reply() == {"ack": "c"}
    site.stop()
    assert (site.numbers(), intake.spooled) == ([1], 0)


def test_a_message_that_expands_past_the_disks_room_stalls_no_other(site, monkeypatch):
    monkeypatch.setattr(spool.shutil, "disk_usage", lambda _: SimpleNamespace(total=1 << 30, free=60 << 20))
    with site.start().connect() as client:
        assert not client.acked(
            "a", gzip.compress(numbered([1], text="x" * (18 << 20)), 1), compressed="gzip"
        )
    site.send("a", numbered([2]))
    site.stop()
    assert site.numbers() == [2]


def test_a_stop_on_a_full_disk_is_bounded_and_says_so(site, monkeypatch):
    monkeypatch.setattr(broker, "_FULL_DISK_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(store, "write_at", disk := FullDisk(None))
    with site.start().connect() as client:
        client.send(msgpack.packb(["a", numbered([1]), {"chunk": "c"}]))
        until(lambda: disk.refusals)
        with pytest.raises(Interrupted, match="neither stored nor acknowledged: No space"):
            site.stop()
        assert client.reply() is None


@pytest.fixture
def sample(site):
    """A backlog with a batch begun, a waiting Docker line, a reject, and a chunk known only by its key."""
    shutil.copytree(SAMPLE, site.data)
    return site.configure(route(match="app.**", join_partial_lines=True, partial_line_timeout=0.01))


def test_the_sample_of_version_1_opens(sample, verb):
    sample.start().send("app", numbered([0]), "delivered")
    sample.await_records(3)
    sample.stop()
    assert sample.daemon.identity == "0123456789abcdef"
    assert verb("replay", "--to", "main")[0] == 0
    assert sorted(str(record.get("n", record.get("log"))) for record in sample.records()) == [
        "1",
        "2",
        "3",
        "half",
    ]
    assert not sample.logged("damaged")


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("journal/*.journal", b"journal\0\1", b"journal\0\x09"),
        ("journal/resends", b"resends\0\1", b"resends\0\x09"),
        ("routes/*/cursor.json", b'"version": 1', b'"version": 9'),
        ("identity.json", b'"version": 1', b'"version": 9'),
    ],
)
def test_an_unknown_version_is_refused(sample, pattern, old, new):
    path = max(sample.data.glob(pattern))
    path.write_bytes(path.read_bytes().replace(old, new))
    before = sample.segments()
    with pytest.raises(ForwarderError, match=f"{path.name} has format version 9"):
        sample.start()
    assert sample.segments() == before


def test_rejects_of_an_unknown_version_are_left(sample, verb):
    (path,) = sample.data.glob("rejects/*")
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":2'))
    code, said = verb("replay")
    assert (code, "has format version 2" in said, path.exists()) == (1, True, True)
