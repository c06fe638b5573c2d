"""What the daemon does only for speed must change nothing that it delivers."""

import random

import pytest

from protocol.messages import Message
from protocol.native import kernel
from receiver.delivery import feed, router
from receiver.journal import allowance, tail
from receiver.journal.allowance import Allowance
from receiver.journal.preparing import prepare
from receiver.journal.segments import Segments
from receiver.spool import Spool
from tests.receiver.harness import down, noise, numbered, route, until

TEXT = "the same words " * 100


def test_a_route_that_keeps_up_reads_no_file(site, monkeypatch):
    site.configure().start()
    monkeypatch.setattr(Segments, "_map", lambda *_: pytest.fail("a file was read"))
    for n in range(20):
        site.send("a", numbered([n], text=TEXT))
    until(lambda: site.numbers() == list(range(20)))
    monkeypatch.undo()


@pytest.mark.parametrize("size", [0, 10_000, 60_000])
def test_routes_change_between_memory_and_the_files_with_no_gap_or_repeat(site, monkeypatch, size):
    monkeypatch.setattr(tail, "_SIZE", size)
    monkeypatch.setattr(router, "PIECE_SIZE", 2000)
    monkeypatch.setattr(feed, "_THREADS", 2)
    site.configure(route("all"), down("late", match="a"), route("rare", "b")).start()
    chance, sent = random.Random(size), {"a": [], "b": []}
    for first in range(0, 600, 3):
        tag = chance.choice("aaaab")
        sent[tag] += range(first, first + 3)
        site.send(tag, numbered(range(first, first + 3), text=chance.choice([TEXT, noise(300), ""])))
        if first == 300:
            (site.path / "down").unlink()
    until(lambda: len(site.numbers("late")) >= len(sent["a"]))
    site.stop()
    assert site.numbers("all") == list(range(600))
    assert (site.numbers("late"), site.numbers("rare")) == (sent["a"], sent["b"])


def test_messages_that_were_stored_uncompressed_are_read_after_a_restart(site, monkeypatch):
    monkeypatch.setattr(allowance, "_MOST_SAVED", 0)
    site.configure(down()).start().send("a", numbered([1], text=TEXT), "id")
    site.stop()
    assert TEXT.encode() in site.segments()[0].read_bytes()
    monkeypatch.setattr(allowance, "_MOST_SAVED", 1e6)
    site.start().send("a", numbered([1], text=TEXT), "id")
    site.send("a", numbered([2], text=TEXT))
    (site.path / "down").unlink()
    until(lambda: len(site.numbers()) >= 2)
    site.stop()
    assert site.records() == [{"n": n, "text": TEXT} for n in (1, 2)]


def test_what_stays_in_memory_keeps_no_file_and_no_larger_buffer(tmp_path):
    entries = numbered([1], text=TEXT)
    (spool := Spool(tmp_path)).write(entries)
    ((_, gathered),) = kernel.gather(b"\x93\xa1t" + entries[1:] + bytes(200_000), 0, 10**6)[1]
    for view in (spool.finish(), gathered, memoryview(entries * 3)[: len(entries)]):
        kept = prepare(Message("t", view), 10**6, tmp_path, compress=lambda same: same)
        assert type(kept.entries) is type(kept.body) is bytes and kept.entries == entries


def share_compressed(monkeypatch, gap, disk_rate, has_backlog=False):
    """Of messages of 1 MB that shrink to a quarter, each `gap` seconds after the one before was synced."""
    now = 0.0
    monkeypatch.setattr(allowance.time, "monotonic", lambda: now)
    monkeypatch.setattr(allowance, "compress", lambda entries: entries[: len(entries) // 4])
    budget, message, sizes = Allowance(), memoryview(bytes(10**6)), []
    budget.has_backlog = has_backlog
    for _ in range(1000):
        now += gap
        sizes.append(size := len(budget.compress(message)))
        now += size / disk_rate
        budget.written(size, size / disk_rate)
    monkeypatch.undo()
    return sum(size < len(message) for size in sizes) / len(sizes)


def test_only_a_flood_onto_a_quick_disk_goes_uncompressed(monkeypatch):
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=2e9) < 0.1
    assert share_compressed(monkeypatch, gap=0.06, disk_rate=2e9) == 1
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=80e6) == 1
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=2e9, has_backlog=True) == 1
