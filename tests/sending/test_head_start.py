"""A task reads on while its connection to a daemon is still being opened."""

import threading
from concurrent.futures import wait

import pyarrow as pa
import pytest

from forwarder.client.background import HeadStart, in_thread
from forwarder.errors import AttemptLost


class SlowToOpen:
    def __init__(self, fails_at=None):
        self.answered = threading.Event()
        self.calls = []
        self._fails_at = fails_at

    def open(self):
        assert self.answered.wait(30)
        self._note("open")
        return self

    def write(self, page):
        self._note(page[0][0].as_py())

    def wind_up(self):
        self._note("wind up")

    def finish(self):
        return {"calls": len(self.calls)}

    def close(self):
        self._note("close")

    def _note(self, call):
        if call == self._fails_at:
            raise AttemptLost(f"lost at {call}")
        self.calls.append(call)


def page(number):
    return pa.record_batch({"id": [number]})


@pytest.mark.parametrize(("window", "early"), [(3 * page(0).nbytes, 3), (1 << 20, 32)])
def test_only_a_bounded_number_of_pages_wait_and_all_keep_their_order(window, early):
    server = SlowToOpen()
    writer = HeadStart(server.open, window)
    for number in range(early):
        writer.write(page(number))
    one_too_many = in_thread(lambda: writer.write(page(early)))
    assert wait([one_too_many], 0.1).not_done
    assert server.calls == []

    server.answered.set()
    one_too_many.result()
    writer.write(page(early + 1))
    writer.wind_up()
    assert writer.finish() == {"calls": early + 4}
    assert server.calls == ["open", *range(early + 2), "wind up"]


@pytest.mark.parametrize(("fails_at", "calls"), [("open", []), (1, ["open", 0, "close"])])
def test_an_early_failure_reaches_the_task_and_no_later_page_is_sent(fails_at, calls):
    server = SlowToOpen(fails_at)
    writer = HeadStart(server.open, 1 << 20)
    for number in range(3):
        writer.write(page(number))
    server.answered.set()
    with pytest.raises(AttemptLost, match=f"lost at {fails_at}"):
        writer.finish()
    writer.close()
    assert server.calls == calls


def test_nothing_is_sent_once_close_has_returned():
    server = SlowToOpen()
    writer = HeadStart(server.open, 1 << 20)
    writer.write(page(0))
    closed = in_thread(writer.close)
    assert wait([closed], 0.1).not_done
    server.answered.set()
    closed.result()
    assert server.calls == ["open", 0, "close"]
