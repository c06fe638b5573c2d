"""One attempt of one task: pages going through a pipeline's filters into its destinations."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeAlias, TypedDict

from forwarder.contract import Filter, Json, Rejected, Task, Transaction, Writer
from forwarder.engine.pipeline import Branch, Destination, blame
from forwarder.engine.relay import RelayWriter
from forwarder.errors import AttemptLost, ForwarderError, Interrupted, describe
from forwarder.log import log
from forwarder.pages import Page

OnReject: TypeAlias = Callable[[Rejected, Sequence[str]], None]
"""Takes rejected rows, and the names of the destinations that they will not reach."""


class Outcome(TypedDict):
    """What a finished attempt did. The maps are by destination."""

    task: int
    attempt: int
    rows: int
    reports: dict[str, Json]
    written: dict[str, int]
    rejected: dict[str, int]


class Skips:
    """The copies given up under `skip_if_failed`, shared by all tasks."""

    def __init__(self, reasons: dict[str, str]) -> None:
        self.reasons = reasons
        """By destination."""

    def covers(self, branch: Branch) -> bool:
        return bool(self.reasons) and all(leaf.name in self.reasons for leaf in branch.destinations)

    @contextmanager
    def guard(self, branch: Branch | None) -> Iterator[None]:
        """Give up the branch if it fails and may be skipped."""
        try:
            yield
        except (AttemptLost, Interrupted):
            raise
        except Exception as error:
            if branch is None or not branch.skip_if_failed:
                raise
            self.give_up(branch, describe(error))

    def give_up(self, branch: Branch, reason: str) -> None:
        if not self.covers(branch):
            log.warning("a copy failed and is skipped", copy=branch.name, reason=reason)
        for destination in branch.destinations:
            self.reasons.setdefault(destination.name, reason)


class Leg:
    """A task's writer at one destination.

    Where rows are visible at once, it outlives a lost attempt and passes over what it has already
    written, so that the task can run again for the other destinations.
    """

    def __init__(self, destination: Destination, txn: Transaction, task: Task, on_reject: OnReject) -> None:
        self.destination = destination
        self.written = self.rejected = self._taken = self._repeated = 0
        self.report: Json | None = None
        self._on_reject = on_reject
        self._rejects: list[Rejected] = []
        self._task = replace(task, on_reject=self._reject)
        with blame(destination):
            self._writer: Writer = destination.output.open(txn, self._task)

    def restart(self, on_reject: OnReject) -> None:
        self._repeated, self._on_reject = self._taken, on_reject
        for rejected in self._rejects:
            on_reject(rejected, [self.destination.name])

    def _reject(self, rejected: Rejected) -> None:
        if not self.destination.output.exactly_once:
            self._rejects.append(rejected)
        self.rejected += len(rejected.reasons)
        self.written -= len(rejected.reasons)
        self._on_reject(rejected, [self.destination.name])

    def write(self, page: Page) -> None:
        if repeated := min(self._repeated, page.num_rows):
            self._repeated -= repeated
            page = page.slice(repeated)
        if not page.num_rows:
            return
        self._taken += page.num_rows
        self.written += page.num_rows
        with blame(self.destination):
            if self.destination.convert is None:
                self._writer.write(page)
                return
            rows, events = self.destination.convert.convert(page, self._task)
            if rows.num_rows:
                self._writer.write_events(rows, events)

    def await_open(self) -> None:
        if isinstance(self._writer, RelayWriter):
            with blame(self.destination):
                self._writer.await_open()

    def wind_up(self) -> None:
        if isinstance(self._writer, RelayWriter):
            with blame(self.destination):
                self._writer.wind_up()

    def finish(self) -> Json:
        if self.report is None:
            with blame(self.destination):
                self.report = self._writer.finish()
            self.close()
        return self.report

    def close(self) -> None:
        writer, self._writer = self._writer, _CLOSED
        with suppress(Exception):  # Whatever mattered was raised by `write` or `finish`.
            writer.close()


class _Closed(Writer):
    def write(self, page: Page) -> None:
        raise ForwarderError("the input gave more rows when it was read again")

    def finish(self) -> Json:
        raise ForwarderError("the attempt is closed")


_CLOSED = _Closed()


class Flow:
    """Call `open`, `write` for each page, then `finish`, and always `close`. All in one thread."""

    def __init__(
        self,
        root: Branch,
        transactions: Mapping[str, Transaction],
        skips: Skips,
        task: Task,
        on_reject: OnReject,
        kept: Mapping[str, Leg],
    ) -> None:
        self._root = root
        self._transactions = transactions
        self._skips = skips
        self._task = task
        self._on_reject = on_reject
        self._rows = 0
        self._rejected: Counter[str] = Counter()
        self._legs = dict(kept)
        for leg in kept.values():
            leg.restart(on_reject)

    def open(self) -> None:
        def open_leg(destination: Destination) -> None:
            if (name := destination.name) not in self._legs:
                self._legs[name] = Leg(destination, self._transactions[name], self._task, self._on_reject)

        self._each(self._root, open_leg)
        # An attempt that is lost while it opens must not have shown rows anywhere.
        if not all(leg.destination.output.exactly_once for leg in self._legs.values()):
            self._each(self._root, lambda destination: self._legs[destination.name].await_open())

    def write(self, page: Page) -> None:
        self._rows += page.num_rows
        self._run(self._root, page)

    def finish(self) -> Outcome:
        self._each(self._root, lambda destination: self._legs[destination.name].wind_up())
        self._each(self._root, lambda destination: self._legs[destination.name].finish())
        finished = {name: leg for name, leg in self._legs.items() if leg.report is not None}
        return Outcome(
            task=self._task.index,
            attempt=self._task.attempt,
            rows=self._rows,
            reports={name: leg.finish() for name, leg in finished.items()},
            written={name: leg.written for name, leg in finished.items()},
            rejected={name: leg.rejected + self._rejected[name] for name, leg in finished.items()},
        )

    def keep_visible(self) -> dict[str, Leg]:
        """Hand over the legs that cannot stage, for the task's next attempt to go on with."""
        names = [name for name, leg in self._legs.items() if not leg.destination.output.exactly_once]
        return {name: self._legs.pop(name) for name in names}

    def close(self) -> None:
        for leg in self._legs.values():
            leg.close()

    def _each(self, branch: Branch, action: Callable[[Destination], object]) -> None:
        if self._skips.covers(branch):
            return
        with self._skips.guard(branch):
            for step in branch.steps:
                if isinstance(step, Branch):
                    self._each(step, action)
                elif isinstance(step, Destination):
                    action(step)

    def _run(self, branch: Branch, page: Page) -> None:
        if self._skips.covers(branch):
            return
        with self._skips.guard(branch):
            for position, step in enumerate(branch.steps):
                if not page.num_rows:
                    return
                if isinstance(step, Filter):
                    with blame(branch):
                        page = step.apply(page, self._task_before(branch, position))
                elif isinstance(step, Branch):
                    self._run(step, page)
                else:
                    self._legs[step.name].write(page)

    def _task_before(self, branch: Branch, position: int) -> Task:
        """The task as a filter sees it: its rejects are missed by every destination after it."""

        def reject(rejected: Rejected) -> None:
            names = [leaf.name for leaf in Branch("", branch.steps[position:]).destinations]
            self._rejected.update(dict.fromkeys(names, len(rejected.reasons)))
            self._on_reject(rejected, names)

        return replace(self._task, on_reject=reject)
