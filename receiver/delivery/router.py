"""Which routes take a tag, and the threads that deliver for them."""

import shlex
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

from forwarder.errors import ConfigError
from forwarder.log import log
from receiver.delivery.cursors import Cursor
from receiver.delivery.rejects import publish
from receiver.delivery.worker import Worker
from receiver.journal.frames import UNROUTED, Label
from receiver.journal.segments import Segments
from receiver.journal.store import Journal
from receiver.routes import Route

_REMEMBERED_TAGS = 16384
_INTERRUPT_SECONDS = 1


def check_backlogs(cursors: Sequence[Cursor], routes: Sequence[Route], journal: Segments) -> list[Cursor]:
    """The cursors whose routes are gone. Raises ConfigError if one of them has a backlog."""
    names = {route.name for route in routes}
    gone = [cursor for cursor in cursors if cursor.id != UNROUTED and cursor.name not in names]
    for cursor in gone:
        if cursor.has_work(journal):
            name = shlex.quote(cursor.name)
            raise ConfigError(
                f"the route '{cursor.name}' is not in the config, and has undelivered records. Put it back, "
                f"or run `forward-receiver backlog CONFIG` with `--rename {name} NEW_NAME` or `--drop {name}`"
            )
    return gone


class Router:
    def __init__(
        self, data_dir: Path, identity: str, journal: Journal, cursors: list[Cursor], routes: Sequence[Route]
    ) -> None:
        self.routes: Sequence[Route] = ()
        self.workers: dict[str, Worker] = {}
        """By route name."""
        self._data_dir = data_dir
        self._identity = identity
        self._journal = journal
        self._label: Callable[[str, str], bytes]
        self._started = False
        gone = check_backlogs(cursors, routes, journal)
        for cursor in gone:
            publish(cursor)
            cursor.remove()
        kept = {cursor.id: cursor for cursor in cursors if cursor not in gone}
        unrouted = kept.pop(UNROUTED, None) or Cursor.create(data_dir, "(no route)", journal.end, UNROUTED)
        self.unrouted = Worker(journal, unrouted, None, identity)
        self.workers = {cursor.name: Worker(journal, cursor, None, identity) for cursor in kept.values()}
        self.set_routes(routes)

    @property
    def all_workers(self) -> list[Worker]:
        return [*self.workers.values(), self.unrouted]

    def label(self, tag: str, signal: str) -> bytes:
        return self._label(tag, signal)

    def set_routes(self, routes: Sequence[Route]) -> None:
        """Also at run time. A route that is left out takes no more events, and delivers those it has."""
        for route in routes:
            if route.name not in self.workers:
                cursor = Cursor.create(self._data_dir, route.name, self._journal.end)
                worker = Worker(self._journal, cursor, route, self._identity)
                self.workers = self.workers | {route.name: worker}
                if self._started:
                    self._journal.retain({cursor.id: worker.position})
                    worker.thread.start()
        for route in routes:
            self.workers[route.name].set_route(route)
        ids = [(route, self.workers[route.name].cursor.id) for route in routes]
        self._label = lru_cache(_REMEMBERED_TAGS)(partial(_label, ids))
        self.routes = routes

    def remove(self, worker: Worker) -> None:
        """End a worker that has nothing left, and to which nothing more can come."""
        worker.drain()
        worker.thread.join()
        self.workers = {name: each for name, each in self.workers.items() if each is not worker}
        self._journal.forget(worker.cursor.id)
        publish(worker.cursor)
        worker.cursor.remove()

    def start(self) -> None:
        self._started = True
        self._journal.retain({worker.cursor.id: worker.position for worker in self.all_workers})
        for worker in self.all_workers:
            worker.thread.start()

    def drain(self) -> None:
        for worker in self.all_workers:
            worker.drain()

    @property
    def busy(self) -> bool:
        return any(worker.thread.is_alive() for worker in self.all_workers)

    def interrupt(self) -> None:
        """What is cut short here is settled by the next start, as after a crash."""
        for worker in self.all_workers:
            worker.interrupt()
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        for worker in self.all_workers:
            if worker.thread.is_alive():
                worker.thread.join(max(0, deadline - time.monotonic()))


def _label(routes: Sequence[tuple[Route, int]], tag: str, signal: str) -> bytes:
    if signal != "logs":
        refusal = f"it is a payload of {signal}, and only logs are delivered"
        log.warning("setting aside a payload that is not logs", tag=tag, signal=signal)
        return Label(tag, (UNROUTED,), refusal=refusal).encode()
    return Label(tag, tuple(id for route, id in routes if route.matches(tag)) or (UNROUTED,)).encode()
