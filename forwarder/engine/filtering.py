"""Pages on their way through a pipeline's filters and branches, up to the destinations.

What happens at a destination is left to a subclass: a job writes there, a daemon's route collects the
rows for the destination's own thread, and a preview shows them.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow.compute as pc
import xxhash

from forwarder.contract import Rejected, Task
from forwarder.engine.graph import (
    Branch,
    Destination,
    FilterStep,
    Jump,
    Node,
    address_of,
    addressed,
    blame,
    walk,
)
from forwarder.pages import Page
from forwarder.records.editing import chosen


class Trail(NamedTuple):
    """Where a page's rows have come from."""

    source: Page
    """The page that held them first. Agents' rejects are kept as they stood there."""
    joined_by: str | None = None
    """The filter that made `source` out of other rows, if one did."""
    jumps: tuple[Jump, ...] = ()
    path: str = ""
    """For `Task.path`: a digest of the jumps."""
    addressee: str | None = None
    """A node that the rows must pass before any destination may have them."""
    replayed: bool = False
    """They pass by the filters that keep state, which must be the same for every destination."""
    flushed_by: str | None = None
    """The filter that let them go at its timeout. In a loop they pass it by, or they would never leave."""


class Filtering(ABC):
    """For one thread."""

    def __init__(self, root: Branch, task: Task, wanted: Collection[Destination]) -> None:
        self.wanted = set(wanted)
        """Steps that lead to none of these are left out."""
        self.states: dict[str, Page] = {}
        """What the filters keep from page to page, by their steps' names."""
        self.task = task
        self._root = root

    @abstractmethod
    def deliver(self, destination: Destination, page: Page, trail: Trail) -> None: ...

    @abstractmethod
    def reject(self, rejected: Rejected, missed: Sequence[Destination], trail: Trail) -> None: ...

    def filtered(self, step: FilterStep, rows: int, missed: Sequence[Destination]) -> None:  # noqa: B027
        """The filter has dropped this many rows."""

    def survives(self, error: Exception, branch: Branch, missed: Sequence[Destination]) -> bool:
        """Whether the other destinations go on after the branch has failed for these."""
        return False

    def apply(self, step: FilterStep, page: Page, task: Task) -> Page:
        return step.filter.apply(page, task)

    def run(self, page: Page, trail: Trail | None = None) -> None:
        """Rows that a filter has joined before go on after that filter."""
        trail = trail or Trail(page)
        if trail.joined_by is None:
            self._run(self._root, 0, page, trail)
            return
        for branch, position, step in self._stateful_steps():
            if step.name == trail.joined_by:
                self._run(branch, position + 1, page, trail)

    def flush(self, now: float) -> None:
        """Send on what the filters have held back for too long. With an infinite time, that is all."""
        self.task = replace(self.task, now=now)
        more = bool(self.states)
        while more:  # What one filter lets go, another may hold again.
            more = False
            for branch, position, step in self._stateful_steps():
                if step.name in self.states and self._ahead(branch, position):
                    task = self._task_for(step)
                    with blame(branch):
                        page = step.filter.flush(task)
                    self._keep(step, task.state)
                    if page is not None and page.num_rows:
                        trail = Trail(page, step.name or None, flushed_by=step.name)
                        self._run(branch, position + 1, page, trail)
                        more = True

    def _stateful_steps(self) -> Iterator[tuple[Branch, int, FilterStep]]:
        for branch in walk([self._root]):
            if isinstance(branch, Branch):
                for position, step in enumerate(branch.steps):
                    if isinstance(step, FilterStep) and step.filter.keeps_state:
                        yield branch, position, step

    def _ahead(self, branch: Branch, position: int) -> list[Destination]:
        return [each for each in branch.onward[position] if each in self.wanted]

    def _run(self, branch: Branch, start: int, page: Page, trail: Trail) -> None:
        for position in range(start, len(branch.steps)):
            if not page.num_rows or not (ahead := self._ahead(branch, position)):
                return
            try:
                match step := branch.steps[position]:
                    case FilterStep():
                        page, trail = self._filter(branch, position, step, page, trail)
                    case Branch():
                        page = self._enter(branch, step, page, trail)
                    case Jump():
                        self._jump(step, page, _passing(trail, step))
                    case Destination():
                        self._arrive(step, page, trail)
            except Exception as error:
                if not self.survives(error, branch, ahead):
                    raise
                return

    def _filter(
        self, branch: Branch, position: int, step: FilterStep, page: Page, trail: Trail
    ) -> tuple[Page, Trail]:
        if step.filter.keeps_state and (trail.replayed or trail.flushed_by == step.name):
            return page, trail
        rejects: list[Rejected] = []
        task = self._task_for(step)
        task.on_reject = rejects.append
        with blame(branch):
            result = self.apply(step, page, task)
        self._keep(step, task.state)
        missed = self._ahead(branch, position + 1)
        if trail.addressee is not None:
            missed = [each for each in missed if each in addressed(self._root, trail.addressee)]
        for rejected in rejects:
            if step.on_reject and rejected.rows is not None:
                self._run(step.on_reject, 0, rejected.rows, trail)
            else:
                self.reject(rejected, missed, trail)
        if step.filter.joins_rows:
            return result, Trail(result, step.name or None, trail.jumps, flushed_by=trail.flushed_by)
        if dropped := page.num_rows - result.num_rows - sum(len(each.reasons) for each in rejects):
            self.filtered(step, dropped, missed)
        return result, trail

    def _task_for(self, step: FilterStep) -> Task:
        task = Task(**vars(self.task))
        task.state, task.count = self.states.get(step.name), partial(task.count, step=step.name)
        return task

    def _keep(self, step: FilterStep, state: Page | None) -> None:
        if state is None:
            self.states.pop(step.name, None)
        else:
            self.states[step.name] = state

    def _enter(self, parent: Branch, branch: Branch, page: Page, trail: Trail) -> Page:
        """Gives the rows that go on past it."""
        entering = page
        if branch.when and (branch.exclusive or self._ahead(branch, 0)):
            with blame(parent):
                mask = branch.when(page)
            entering = page if mask.true_count == page.num_rows else chosen(page, mask)
            if branch.exclusive and entering.num_rows:
                page = page.slice(0, 0) if entering is page else chosen(page, pc.invert(mask))
        self._run(branch, 0, entering, _passing(trail, branch))
        return page

    def _jump(self, jump: Jump, page: Page, trail: Trail) -> None:
        if jump.too_deep and sum(each.chain is jump.chain for each in trail.jumps) >= jump.max_depth:
            self._arrive(jump.too_deep, page, trail)
        else:
            path = xxhash.xxh32_hexdigest(f"{trail.path}/{jump.name}".encode())
            trail = trail._replace(jumps=(*trail.jumps, jump), path=path)
            self._run(jump.chain, 0, page, trail)

    def _arrive(self, destination: Destination, page: Page, trail: Trail) -> None:
        if destination in self.wanted and trail.addressee in (None, destination.name):
            self.deliver(destination, page, trail)


def _passing(trail: Trail, node: Node) -> Trail:
    return (
        trail._replace(addressee=None) if trail.addressee and trail.addressee == address_of(node) else trail
    )
