"""What the daemon does only for speed must change nothing that it delivers."""

import random
import threading
import time
from concurrent.futures import Future

import psutil
import pytest

from protocol.compression import compress
from protocol.messages import Message
from protocol.native import kernel
from receiver.delivery import feed, router
from receiver.delivery.pieces import Target
from receiver.journal import allowance, tail
from receiver.journal.allowance import Allowance
from receiver.journal.frames import NO_KEY, Draft, Label
from receiver.journal.preparing import prepare
from receiver.journal.segments import Segments
from receiver.spool import Spool
from tests.receiver.harness import down, noise, numbered, route, until

TEXT = "the same words " * 100


def test_routes_that_keep_up_read_no_file(site, monkeypatch):
    site.configure(route("a", "a"), route("b", "b")).start()
    monkeypatch.setattr(Segments, "_map", lambda *_: pytest.fail("a file was read"))
    for n in range(20):
        site.send("ab"[n // 5 % 2], numbered([n], text=TEXT))
        until(lambda n=n: n % 5 < 4 or len(site.numbers("a") + site.numbers("b")) > n)
    assert sorted(site.numbers("a") + site.numbers("b")) == list(range(20))
    monkeypatch.undo()


@pytest.mark.parametrize("size", [0, 10_000, 60_000])
def test_routes_change_between_memory_and_the_files_with_no_gap_or_repeat(site, monkeypatch, size):
    monkeypatch.setattr(tail, "SIZE", size)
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


def test_in_haste_repeated_metadata_is_stored_once_and_a_resend_is_still_known(site, monkeypatch):
    monkeypatch.setattr(allowance, "_MOST_SAVED", 0)
    entries = numbered(range(50), pod={"name": TEXT})
    site.configure(down()).start().send("a", entries, "id")
    site.stop()
    assert site.segments()[0].read_bytes().count(TEXT[:-5].encode()) == 1
    monkeypatch.setattr(allowance, "_MOST_SAVED", 1e6)
    site.start().send("a", entries, "id")
    (site.path / "down").unlink()
    until(lambda: len(site.numbers()) >= 50)
    site.stop()
    assert site.records() == [{"n": n, "pod": {"name": TEXT}} for n in range(50)]


@pytest.mark.parametrize("kind", ["gzip", "zstd"])
def test_a_chunk_that_came_compressed_is_stored_as_it_came(site, kind):
    body = compress(numbered([1, 2], text=TEXT), kind) + compress(numbered([3], text=TEXT), kind)
    loose = compress(numbered([4], text=noise(3000)), kind)
    with site.configure(down()).start().connect() as client:
        assert client.acked("a", body, compressed=kind) and client.acked("a", loose, compressed=kind)
    site.stop()
    assert body in site.segments()[0].read_bytes() and loose not in site.segments()[0].read_bytes()
    (site.path / "down").unlink()
    site.start().await_records(4)
    site.stop()
    assert site.records()[:3] == [{"n": n, "text": TEXT} for n in (1, 2, 3)]
    assert site.numbers() == [1, 2, 3, 4]


def test_the_kernels_spare_memory_is_given_back():
    def resident():
        return psutil.Process().memory_info().rss

    entries = numbered([1], text="x" * (12 << 20))
    kernel.split([(entries, b"t", 0, 0)], 0, 0, 1, len(entries))
    before = resident()
    kernel.trim()
    assert resident() < before - (10 << 20)


def frames_for(routes, positions, size=10):
    draft = Draft(Label("t", routes).encode(), b"", 0, size, 1, 0, NO_KEY)
    return [draft.placed(position, 0, 0) for position in positions]


def test_frames_leave_memory_once_all_their_routes_have_taken_them():
    newest = tail.Tail(0)
    newest.extend(frames_for((1, 2), [0, 1]))
    newest.extend(frames_for((1, 2), [2, 3]))
    newest.passed(1, 3)
    assert len(newest.since(2, 0)) == 4
    newest.passed(2, 2)
    assert newest.since(2, 1) is None and [frame.position for frame in newest.since(2, 2)] == [2, 3]
    assert newest.since(3, 0) is not None


def test_the_tail_is_overrun_by_a_busy_route_that_lags_and_not_by_a_quiet_one():
    newest = tail.Tail(0)
    for position in range(0, 200, 2):
        newest.extend(frames_for((1,), [position], 1 << 20) + frames_for((2,), [position + 1]))
        if not 80 <= position < 140:
            newest.passed(1, position + 1)
        if position in (78, 138, 198):
            assert newest.is_overrun == (position == 138)


@pytest.mark.parametrize(
    ("behind_mib", "is_filtering", "waits"), [(1, True, 0), (10, False, 0), (10, True, 1), (100, True, 0)]
)
def test_the_intake_waits_only_for_filters_that_nearly_keep_up_and_only_once(behind_mib, is_filtering, waits):
    paced, waited = feed.Feed(None, 1, 0, None), []
    reader = paced.join(Target(None, "out"), 0, {})
    reader.keeps_up, reader.unplanned = True, behind_mib << 20
    if is_filtering:
        reader.last = Future(), reader.target
    paced.changed.wait_for = lambda is_met, seconds: waited.append(seconds) or is_met()
    for _ in range(3):
        paced.pace(0)
    assert len(waited) == waits


def test_the_intake_goes_on_as_soon_as_only_the_destination_lags():
    paced = feed.Feed(None, 1, 0, None)
    reader = paced.join(Target(None, "out"), 0, {})
    reader.keeps_up, reader.unplanned, reader.last = True, 10 << 20, (Future(), reader.target)
    threading.Timer(0.01, reader.last[0].set_result, [{}]).start()
    paced.pace(deadline := time.monotonic() + 30)
    assert reader.keeps_up and time.monotonic() < deadline


def test_a_message_too_large_for_the_tail_does_not_overrun_it():
    (newest := tail.Tail(0)).extend(frames_for((1,), [0], tail.SIZE + 1))
    assert newest.since(1, 0) is None and not newest.is_overrun


def test_what_stays_in_memory_keeps_no_file_and_no_larger_buffer(tmp_path):
    entries = numbered([1], text=TEXT)
    (spent := Allowance()).spend(10**9)
    (spool := Spool(tmp_path)).write(entries)
    ((_, gathered),) = kernel.gather(b"\x93\xa1t" + entries[1:] + bytes(200_000), 0, 10**6)[1]
    for view in (spool.finish(), gathered, memoryview(entries * 3)[: len(entries)]):
        kept = prepare(Message("t", view), 10**6, tmp_path, allowance=spent)
        assert type(kept.entries) is type(kept.body) is bytes and kept.entries == entries


def share_compressed(monkeypatch, gap, disk_rate, has_backlog=False, stall=0):
    """Of messages of 1 MB that shrink to a quarter, each `gap` seconds after the one before was synced."""
    now = 0.0
    monkeypatch.setattr(allowance.time, "monotonic", lambda: now)
    budget, sizes = Allowance(), []
    budget.has_backlog = has_backlog
    for n in range(1000):
        now += gap
        sizes.append(size := 10**6 if budget.is_spent() else 250_000)
        budget.spend(size % 10**6)
        now += (seconds := size / disk_rate + stall * (n % 20 == 19))
        budget.written(size, seconds)
    monkeypatch.undo()
    return sum(size < 10**6 for size in sizes) / len(sizes)


def test_the_allowance_grows_while_nothing_is_written(monkeypatch):
    (budget := Allowance()).spend(10**9)
    assert budget.is_spent()
    later = allowance.time.monotonic() + 5
    monkeypatch.setattr(allowance.time, "monotonic", lambda: later)
    assert not budget.is_spent()


def test_only_a_flood_onto_a_quick_disk_goes_uncompressed(monkeypatch):
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=2e9) < 0.1
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=2e9, stall=0.05) < 0.1
    assert share_compressed(monkeypatch, gap=0.3, disk_rate=2e9) == 1
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=80e6) > 0.5
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=30e6) == 1
    assert share_compressed(monkeypatch, gap=0.002, disk_rate=2e9, has_backlog=True) == 1
