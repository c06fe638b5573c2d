"""Which routes take a tag, and which cursor delivers to which of a route's destinations."""

import shlex
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from msgspec.structs import replace

from forwarder.errors import ConfigError, describe
from forwarder.log import log
from receiver.delivery.commits import Counts, Ledger
from receiver.delivery.cursors import NO_RECORD, Checkpoint, Cursor, Progress, RouteFolder
from receiver.delivery.feed import Feed
from receiver.delivery.pieces import Target
from receiver.delivery.reading import PIECE_SIZE
from receiver.delivery.rejects import RejectsFolder, publish
from receiver.delivery.worker import Assignment, Worker
from receiver.journal.frames import UNROUTED, Label
from receiver.journal.segments import Segments
from receiver.journal.store import Journal
from receiver.routes import Route

_REMEMBERED_TAGS = 16384
_INTERRUPT_SECONDS = 1
_TENDING_SECONDS = 1
_PACING_SECONDS = 0.05


def has_work(folder: RouteFolder, journal: Segments) -> bool:
    if folder.version_1 and (folder.version_1.get("batch") or folder.version_1.get("lines")):
        return True
    return any(
        cursor.progress.checkpoint.held
        or cursor.progress.commit != NO_RECORD
        or cursor.has_waiting_rows
        or cursor.has_parked_rows
        or any(frame.events for frame in journal.frames(folder.id, cursor.position))
        for cursor in folder.cursors
    )


def check_backlogs(
    folders: Sequence[RouteFolder], routes: Sequence[Route], journal: Segments
) -> list[RouteFolder]:
    """The folders whose routes are gone. Raises ConfigError if one of them has a backlog."""
    names = {route.name for route in routes}
    gone = [folder for folder in folders if folder.id != UNROUTED and folder.name not in names]
    for folder in gone:
        if has_work(folder, journal):
            name = shlex.quote(folder.name)
            raise ConfigError(
                f"the route '{folder.name}' is not in the config, and has undelivered records. Put it back, "
                f"or run `forward-receiver backlog CONFIG` with `--rename {name} NEW_NAME` or `--drop {name}`"
            )
    return gone


def remove_route(folder: RouteFolder) -> None:
    for cursor in folder.cursors:
        publish(cursor)
    folder.remove()


def follow(cursors: Sequence[Cursor], digests: Mapping[str, str]) -> dict[Cursor, str]:
    """Today's name for each cursor that has one.

    An unnamed child of `multi` is named by its position, so removing one renames its neighbours. So a
    destination is known by its options, or else by its name, or else as the one in another's place.
    """
    names: dict[Cursor, str] = {}
    for by_name, by_digest in [(True, True), (False, True), (True, False), (False, False)]:
        for cursor in cursors:
            progress = cursor.progress
            for name, digest in digests.items():
                fits = (name == progress.destination or not by_name) and (
                    digest == progress.digest or not by_digest
                )
                if fits and progress.destination and cursor not in names and name not in names.values():
                    names[cursor] = name
    return names


@dataclass(frozen=True)
class Shared:
    identity: str
    journal: Journal
    rejects: RejectsFolder
    max_record_size: int
    tick: Callable[[int], None]


class RouteDelivery:
    """A route's feed, and a worker for each of its cursors."""

    def __init__(self, shared: Shared, folder: RouteFolder) -> None:
        self.folder = folder
        self.route: Route | None = None
        """None for what no route takes."""
        self.feed = Feed(shared.journal, folder.id, shared.max_record_size, shared.tick)
        self.workers: list[Worker] = []
        self.is_leaving = False
        """It is no longer in the config, and delivers what it has without waiting."""
        self._shared = shared
        self._retired = Counts()
        self._retired_retries = 0
        self._is_started = False
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def counts(self) -> Counts:
        """Since the start. A record counts once for each destination, and a batch once."""
        total, workers = replace(self._retired), self.workers
        for worker in workers:
            total.add(worker.counts)
        every = [self._retired, *(worker.counts for worker in workers)]
        total.batches, total.bytes = max(each.batches for each in every), max(each.bytes for each in every)
        return total

    @property
    def retries(self) -> int:
        return self._retired_retries + sum(worker.retries for worker in self.workers)

    @property
    def error(self) -> str | None:
        return next((worker.error for worker in self.workers if worker.error), None)

    def set_route(self, route: Route | None) -> None:
        with self._lock:
            self.route, self.is_leaving = route, False
            workers = {worker.cursor: worker for worker in self.workers}
            staying = [
                each
                for each in self.folder.cursors
                if each not in workers or workers[each].assignment.until is None
            ]
            names = follow(staying, route.digests if route else {})
            names |= self._add_cursors(route, staying, set(names.values()))
            if route and route.policies:
                sizes = (each.largest_batch / 8 for each in route.policies.values())
                self.feed.piece_size = int(max(1, min(PIECE_SIZE, *sizes)))
            for cursor in self.folder.cursors:
                if cursor in names or cursor in staying:
                    self._assign(cursor, workers.get(cursor), names.get(cursor))

    def start(self) -> None:
        self._is_started = True
        for worker in self.workers:
            worker.thread.start()

    def leave(self) -> None:
        self.is_leaving = True
        for worker in self.workers:
            worker.is_leaving = True
            worker.wake()

    def tend(self) -> None:
        with self._lock:
            for worker in self.workers:
                if worker.is_done:
                    self.workers = [each for each in self.workers if each is not worker]
                    self._retired.add(worker.counts)
                    self._retired_retries += worker.retries
                    self._shared.journal.forget(worker.cursor)
                    self.folder.discard(worker.cursor)
                    log.info("removed a destination", route=self.name, destination=worker.name)
                else:
                    worker.watch()

    def _add_cursors(
        self, route: Route | None, cursors: Sequence[Cursor], served: set[str]
    ) -> dict[Cursor, str]:
        """A new destination gets all that one of the others has yet to get."""
        slowest = min(
            (each.progress.checkpoint for each in cursors), key=lambda each: (each.position, not each.states)
        )
        added = {}
        for name, digest in route.digests.items() if route else ():
            if name not in served:
                assert route is not None
                states = {
                    key: state
                    for key, state in slowest.states.items()
                    if not key or key in route.stateful_steps[name]
                }
                added[self.folder.add(Progress(name, digest, Checkpoint(slowest.position, states)))] = name
        return added

    def _assign(self, cursor: Cursor, worker: Worker | None, name: str | None) -> None:
        route, former = self.route, cursor.progress.destination
        if former is None:
            assignment = Assignment(Target(route, None))
            if route and route.destinations and cursor.progress.checkpoint.states and worker is None:
                # It has kept version 1's waiting lines for the destinations, which have them now.
                cursor.update(checkpoint=Checkpoint(cursor.position))
        elif name is not None:
            assignment = Assignment(Target(route, name))
        else:
            # A route that takes only jobs rejects all events itself, from its own cursor on.
            rest = next(each for each in self.folder.cursors if each.progress.destination is None)
            until = self._shared.journal.end if route and route.destinations else rest.position
            assignment = Assignment(worker.assignment.target if worker else Target(None, former), until)
        if worker:
            worker.assign(assignment)
            return
        cursor.sync()
        ledger = Ledger(self.folder, cursor, self._shared.journal, self._shared.rejects)
        ledger.retain()
        worker = Worker(ledger, self.feed, self._shared.identity, assignment)
        self.workers = [*self.workers, worker]
        if self._is_started:
            worker.thread.start()


class Router:
    def __init__(
        self, data_dir: Path, shared: Shared, folders: list[RouteFolder], routes: Sequence[Route]
    ) -> None:
        self.routes: Sequence[Route] = ()
        self._data_dir = data_dir
        self._shared = shared
        self._journal = shared.journal
        self._label: Callable[[str, str, str | None], bytes]
        self._is_started = False
        self._stopped = threading.Event()
        self._tending = threading.Thread(target=self._tend, name="tending", daemon=True)
        gone = check_backlogs(folders, routes, shared.journal)
        for folder in gone:
            remove_route(folder)
        kept = {folder.id: folder for folder in folders if folder not in gone}
        unrouted = kept.pop(UNROUTED, None) or RouteFolder.create(
            data_dir, "(no route)", self._journal.end, UNROUTED
        )
        self.unrouted = RouteDelivery(shared, unrouted)
        self.unrouted.set_route(None)
        self.deliveries = {folder.name: RouteDelivery(shared, folder) for folder in kept.values()}
        """By route name, in the order of the config."""
        self._feeds: dict[int, Feed] = {}
        self.set_routes(routes)

    @property
    def all_deliveries(self) -> list[RouteDelivery]:
        return [*self.deliveries.values(), self.unrouted]

    @property
    def workers(self) -> Iterator[Worker]:
        return (worker for delivery in self.all_deliveries for worker in delivery.workers)

    def label(self, tag: str, signal: str, route: str | None = None) -> bytes:
        return self._label(tag, signal, route)

    def appended(self, sizes: Mapping[int, int]) -> None:
        for route, size in sizes.items():
            if feed := self._feeds.get(route):
                feed.appended(size)

    def pace(self, ids: Iterable[int]) -> None:
        deadline = time.monotonic() + _PACING_SECONDS
        for feed in filter(None, map(self._feeds.get, ids)):
            feed.pace(deadline)

    def set_routes(self, routes: Sequence[Route]) -> None:
        """Also at run time. A route that is left out takes no more events, and delivers those it has."""
        for route in routes:
            if route.name not in self.deliveries:
                folder = RouteFolder.create(self._data_dir, route.name, self._journal.end)
                delivery = RouteDelivery(self._shared, folder)
                if self._is_started:
                    delivery.start()
                self.deliveries = self.deliveries | {route.name: delivery}
        for route in routes:
            self.deliveries[route.name].set_route(route)
        self.deliveries = {route.name: self.deliveries[route.name] for route in routes} | self.deliveries
        self._feeds = {delivery.folder.id: delivery.feed for delivery in self.all_deliveries}
        ids = [(route, self.deliveries[route.name].folder.id) for route in routes]
        self._label = lru_cache(_REMEMBERED_TAGS)(partial(_label, ids))
        self.routes = routes

    def remove(self, delivery: RouteDelivery) -> None:
        """End a route that has nothing left, and to which nothing more can come."""
        workers = delivery.workers
        for worker in workers:
            worker.drain()
        for worker in workers:
            worker.thread.join()
        self.deliveries = {name: each for name, each in self.deliveries.items() if each is not delivery}
        delivery.feed.close()
        for worker in workers:
            self._journal.forget(worker.cursor)
        remove_route(delivery.folder)

    def start(self) -> None:
        self._is_started = True
        for delivery in self.all_deliveries:
            delivery.start()
        self._tending.start()

    def drain(self) -> None:
        for worker in self.workers:
            worker.drain()

    @property
    def busy(self) -> bool:
        return any(worker.thread.is_alive() for worker in self.workers)

    def interrupt(self) -> None:
        """What is cut short here is settled by the next start, as after a crash."""
        for worker in self.workers:
            worker.interrupt()
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        for worker in self.workers:
            worker.thread.join(max(0, deadline - time.monotonic()))
        self._stopped.set()
        self._journal.may_shrink.set()
        self._tending.join(_INTERRUPT_SECONDS)
        for delivery in self.all_deliveries:
            delivery.feed.close()

    def _tend(self) -> None:
        """The work that no worker should wait for: giving back the journal's room, and watching the
        workers."""
        is_last, tended_at = False, 0.0
        while not is_last:
            self._journal.may_shrink.wait(_TENDING_SECONDS)
            self._journal.may_shrink.clear()
            is_last, began = self._stopped.is_set(), time.thread_time()
            try:
                self._journal.shrink()
                if is_last or time.monotonic() - tended_at >= _TENDING_SECONDS:
                    tended_at = time.monotonic()
                    for delivery in self.all_deliveries:
                        delivery.tend()
            except Exception as error:
                log.warning("cannot tidy up the journal now", error=describe(error))
                self._stopped.wait(_TENDING_SECONDS)
            self._stopped.wait(min(_TENDING_SECONDS, 10 * (time.thread_time() - began)))


def _label(routes: Sequence[tuple[Route, int]], tag: str, signal: str, only: str | None) -> bytes:
    if signal != "logs":
        refusal = f"it is a payload of {signal}, and only logs are delivered"
        log.warning("setting aside a payload that is not logs", tag=tag, signal=signal)
        return Label(tag, (UNROUTED,), refusal=refusal).encode()
    return Label(tag, tuple(id for route, id in routes if route.takes(tag, only)) or (UNROUTED,)).encode()
