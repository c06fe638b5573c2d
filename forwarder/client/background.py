"""Waiting for a server in another thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from forwarder.contract import Json
from forwarder.engine.relay import RelayWriter
from forwarder.pages import Page

_MOST_EARLY_PAGES = 32

Result = TypeVar("Result")


def in_thread(call: Callable[[], Result]) -> Future[Result]:
    """Unlike a pool's, this thread is never waited for when a signal ends the job."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class HeadStart(RelayWriter):
    """Lets a task read up to `window` bytes while its writer opens, which takes several round trips."""

    def __init__(self, open: Callable[[], RelayWriter], window: int) -> None:
        self._opened = in_thread(open)
        self._caught_up = self._opened
        """Gives the writer once it has taken every page so far, or raises the first failure."""
        self._room = window
        self._early_pages = 0

    def write(self, page: Page) -> None:
        earlier = self._caught_up

        def write_in_turn() -> RelayWriter:
            writer = earlier.result()
            writer.write(page)
            return writer

        if earlier.done() or page.nbytes > self._room or self._early_pages >= _MOST_EARLY_PAGES:
            write_in_turn()
        else:
            self._room -= page.nbytes
            self._early_pages += 1
            self._caught_up = in_thread(write_in_turn)

    def wind_up(self) -> None:
        self._caught_up.result().wind_up()

    def finish(self) -> Json:
        return self._caught_up.result().finish()

    def close(self) -> None:
        """It waits, so that nothing of this attempt is sent after the next attempt or an abort."""
        self._caught_up.exception()
        if self._opened.exception() is None:
            self._opened.result().close()
