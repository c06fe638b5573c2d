"""A piece: a stretch of the journal, read and filtered once for all the destinations that want it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.contract import Rejected, Task
from forwarder.engine.filtering import Filtering, Trail
from forwarder.engine.graph import Branch, Destination, FilterStep, addressed
from forwarder.errors import DataError, describe
from forwarder.pages import INDEX, RECORDS, Page
from receiver.delivery.reading import Events, Unreadable
from receiver.routes import PARTIAL_LINES, Route, partial_lines

FILTERED = "(filters)"
"""As `Trail.joined_by`: the rows are known only as they came out of all the filters."""


@dataclass(frozen=True)
class Target:
    """What a cursor reads for.

    With a route and a name it is a destination. With no name it takes what no destination can: unreadable
    entries, and all events if there is no route or it suits only jobs. With a name and no route it is a
    destination that has left the config, and gets the events as they came.
    """

    route: Route | None
    name: str | None

    @property
    def destination(self) -> Destination | None:
        return self.route.destinations[self.name] if self.route and self.name else None

    @property
    def stateful_steps(self) -> Mapping[str, FilterStep]:
        return self.route.stateful_steps[self.name] if self.route and self.name else {}


class Part(NamedTuple):
    page: Page
    trail: Trail


class Rejection(NamedTuple):
    events: Page
    reasons: Sequence[str]
    destination: str | None
    """Where a replay sends them."""
    joined_by: str | None = None

    @classmethod
    def of(cls, rows: Page, reasons: Sequence[str], trail: Trail, destination: str | None) -> "Rejection":
        """The events as they were before the filters, so that mended filters can have them again."""
        places = pc.index_in(rows.column(INDEX), trail.source.column(INDEX))
        if places.null_count:  # A plugin has made rows of its own.
            return cls(rows, reasons, destination, FILTERED)
        return cls(trail.source.take(places), reasons, destination, trail.joined_by)

    def without(self, identities: Sequence[int]) -> "Rejection":
        if not identities:
            return self
        stays = pc.invert(pc.is_in(self.events.column(INDEX), pa.array(identities, pa.int64())))
        return self._replace(
            events=self.events.filter(stays), reasons=[*compress(self.reasons, stays.to_pylist())]
        )


@dataclass
class Piece:
    """One target's share."""

    end: int
    arrived: float = math.inf
    newest: float = 0
    """These two are of its first and its last message."""
    bytes: int = 0
    stored: int = 0
    parts: list[Part] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    filtered: int = 0
    states: dict[str, Page] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def rejected(self) -> int:
        return sum(len(each.reasons) for each in self.rejections) + len(self.unreadable)


def fill(pieces: Mapping[Target, Piece], reading: Iterable[Events], count: Callable[..., None]) -> None:
    """The targets have one route, and the pieces come with their states from before."""
    route, filtering = next(iter(pieces)).route, None
    if by_destination := {
        target.destination: piece for target, piece in pieces.items() if target.destination
    }:
        assert route is not None and route.pipeline_for_agents is not None
        task = Task(0, 0, lambda rejected: None, count=count)
        filtering = _Collecting(route.pipeline_for_agents.root, task, by_destination)
        for target, piece in pieces.items():
            filtering.states |= {
                name: piece.states[name] for name in target.stateful_steps.keys() & piece.states
            }
    for target, piece in pieces.items():
        _release_orphans(target, piece, filtering)
    for events in reading:
        if filtering:
            filtering.take(events)
        for target, piece in pieces.items():
            if target.destination is None and events.page is not None:
                _take_unfiltered(target, piece, events, events.page)
    for target, piece in pieces.items():
        states = filtering.states if filtering else {}
        piece.states = {name: states[name] for name in target.stateful_steps if name in states}


def _release_orphans(target: Target, piece: Piece, filtering: "_Collecting | None") -> None:
    """Rows may be waiting in the state of a filter that has left the config."""
    for name, state in piece.states.items():
        if name in target.stateful_steps:
            continue
        if name == PARTIAL_LINES and filtering and target.destination:
            task = replace(filtering.task, state=state, now=math.inf)
            filtering.run(partial_lines(0).flush(task))
        elif set(RECORDS.names) <= set(state.schema.names):
            reasons = ["the filter in which it waited has left the config"] * state.num_rows
            events = pa.RecordBatch.from_arrays(state.select(RECORDS.names).columns, schema=RECORDS)
            piece.rejections.append(Rejection(events, reasons, target.name))


def _take_unfiltered(target: Target, piece: Piece, events: Events, page: Page) -> None:
    addressee, joined_by = (
        (events.replay.destination, events.replay.joined_by) if events.replay else (None, None)
    )
    if target.name is not None:
        if page.num_rows and addressee in (None, target.name):
            piece.parts.append(Part(page, Trail(page, joined_by)))
        return
    piece.unreadable += events.unreadable
    if page.num_rows and (reason := _why_undeliverable(target.route, addressee, joined_by)):
        piece.rejections.append(Rejection(page, [reason] * page.num_rows, addressee, joined_by))


def _why_undeliverable(route: Route | None, addressee: str | None, joined_by: str | None) -> str | None:
    if route is None:
        return "no route matches the tag"
    if route.pipeline_for_agents is None:
        return f"the route takes only jobs: {route.for_agents}"
    if addressee is not None and not addressed(route.pipeline_for_agents.root, addressee):
        return f"the route has no destination '{addressee}'"
    if joined_by not in (None, FILTERED) and not any(
        joined_by in each for each in route.stateful_steps.values()
    ):
        return f"the route has no filter '{joined_by}', after which it would go on"
    return None


class _Collecting(Filtering):
    def __init__(self, root: Branch, task: Task, pieces: Mapping[Destination, Piece]) -> None:
        super().__init__(root, task, pieces)
        self._pieces = pieces

    def take(self, events: Events) -> None:
        page, replay = events.page, events.replay
        self.task.now = events.now
        if page is None:
            self.flush(events.now)
        elif replay is None:
            self.run(page)
        elif replay.joined_by != FILTERED:
            self.run(page, Trail(page, replay.joined_by, addressee=replay.destination, replayed=True))
        else:
            for destination in self.wanted.intersection(addressed(self._root, replay.destination or "")):
                self.deliver(destination, page, Trail(page, FILTERED))

    def deliver(self, destination: Destination, page: Page, trail: Trail) -> None:
        self._pieces[destination].parts.append(Part(page, trail))

    def reject(self, rejected: Rejected, missed: Sequence[Destination], trail: Trail) -> None:
        assert rejected.rows is not None
        rejection = Rejection.of(rejected.rows, rejected.reasons, trail, None)
        for destination in missed:
            self._pieces[destination].rejections.append(rejection._replace(destination=destination.address))

    def filtered(self, step: FilterStep, rows: int, missed: Sequence[Destination]) -> None:
        for destination in missed:
            self._pieces[destination].filtered += rows

    def survives(self, error: Exception, branch: Branch, missed: Sequence[Destination]) -> bool:
        for destination in missed:
            self._pieces[destination].error = error
        self.wanted.difference_update(missed)
        return True

    def apply(self, step: FilterStep, page: Page, task: Task) -> Page:
        """A filter that fails for some rows, and does not say which, gets the page in halves."""
        rejects: list[Rejected] = []
        trial = Task(**vars(task))
        trial.on_reject = rejects.append
        try:
            result = step.filter.apply(page, trial)
            if any(each.rows is None or each.rows.schema != RECORDS for each in rejects):
                raise DataError(rejects[0].reasons[0])
        except (DataError, MemoryError) as error:
            if page.num_rows == 1:
                task.reject_rows(page, describe(error))
                return page.slice(0, 0)
            half = page.num_rows // 2
            return pa.concat_batches([self.apply(step, part, task) for part in (page[:half], page[half:])])
        task.state = trial.state
        for rejected in rejects:
            task.on_reject(rejected)
        return result
