"""One attempt of one task: pages going through a pipeline into its destinations' writers."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeAlias, TypedDict

from forwarder.contract import Json, Rejected, Task, Transaction, Writer
from forwarder.engine.filtering import Filtering, Trail
from forwarder.engine.graph import Branch, Destination, blame
from forwarder.errors import AttemptLost, ForwarderError, Interrupted, describe
from forwarder.log import log
from forwarder.pages import Page, is_records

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

    @contextmanager
    def guard(self, skippable: Branch | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.absorb(error, skippable):
                raise

    def absorb(self, error: Exception, skippable: Branch | None) -> bool:
        """Give up the copy in which something has failed, if there is one that may be skipped."""
        if skippable is None or isinstance(error, AttemptLost | Interrupted):
            return False
        self.give_up(skippable, describe(error))
        return True

    def give_up(self, branch: Branch, reason: str) -> None:
        if any(destination.name not in self.reasons for destination in branch.destinations):
            log.warning("a copy failed and is skipped", copy=branch.name, reason=reason)
        for destination in branch.destinations:
            self.reasons.setdefault(destination.name, reason)


class DestinationWriter:
    """A task's writer at one destination, with its counts.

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

    def write(self, page: Page, path: str = "") -> None:
        """`path` tells apart the ways by which one event may come to this destination."""
        if repeated := min(self._repeated, page.num_rows):
            self._repeated -= repeated
            page = page.slice(repeated)
        if not page.num_rows:
            return
        self._taken += page.num_rows
        self.written += page.num_rows
        self._task.path = path
        with blame(self.destination):
            if self.destination.convert is None:
                self._task.events = page if is_records(page.schema) else None
                self._writer.write(page)
                return
            rows, self._task.events = self.destination.convert.convert(page, self._task)
            if rows.num_rows:
                self._writer.write_events(rows, self._task.events)

    def wait_until_open(self) -> None:
        with blame(self.destination):
            self._writer.wait_until_open()

    def start_finishing(self) -> None:
        with blame(self.destination):
            self._writer.start_finishing()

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
        self._task.events = None  # The task refers back to this, so only the collector would free the page.


class _Closed(Writer):
    def write(self, page: Page) -> None:
        raise ForwarderError("the input gave more rows when it was read again")

    def finish(self) -> Json:
        raise ForwarderError("the attempt is closed")


_CLOSED = _Closed()


class PipelineWriter(Filtering):
    """Call `open`, `write` for each page, then `finish`, and always `close`. All in one thread."""

    def __init__(
        self,
        root: Branch,
        transactions: Mapping[str, Transaction],
        skips: Skips,
        task: Task,
        on_reject: OnReject,
        kept: Mapping[str, DestinationWriter],
    ) -> None:
        super().__init__(root, task, root.destinations)
        self.writers = dict(kept)
        self._destinations = root.destinations
        self._transactions = transactions
        self._skips = skips
        self._on_reject = on_reject
        self._rows = 0
        self._rejected: Counter[str] = Counter()
        for writer in kept.values():
            writer.restart(on_reject)

    def open(self) -> None:
        def open_writer(destination: Destination) -> None:
            if (name := destination.name) not in self.writers:
                txn = self._transactions[name]
                self.writers[name] = DestinationWriter(destination, txn, self.task, self._on_reject)

        self._each(open_writer)
        # An attempt that is lost while it opens must not have shown rows anywhere.
        if not all(writer.destination.output.exactly_once for writer in self.writers.values()):
            self._each(lambda destination: self.writers[destination.name].wait_until_open())

    def write(self, page: Page, path: str = "") -> None:
        self._rows += page.num_rows
        self._leave_out_skipped()
        self.task = replace(self.task, now=time.time())
        self.run(page, Trail(page, path=path))

    def finish(self) -> Outcome:
        self._leave_out_skipped()
        self.flush(math.inf)
        self._each(lambda destination: self.writers[destination.name].start_finishing())
        self._each(lambda destination: self.writers[destination.name].finish())
        finished = {name: writer for name, writer in self.writers.items() if writer.report is not None}
        return Outcome(
            task=self.task.index,
            attempt=self.task.attempt,
            rows=self._rows,
            reports={name: writer.finish() for name, writer in finished.items()},
            written={name: writer.written for name, writer in finished.items()},
            rejected={name: writer.rejected + self._rejected[name] for name, writer in finished.items()},
        )

    def keep_visible(self) -> dict[str, DestinationWriter]:
        """Hand over the writers that cannot stage, for the task's next attempt to go on with."""
        names = [name for name, each in self.writers.items() if not each.destination.output.exactly_once]
        return {name: self.writers.pop(name) for name in names}

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()

    def deliver(self, destination: Destination, page: Page, trail: Trail) -> None:
        self.writers[destination.name].write(page, trail.path)

    def reject(self, rejected: Rejected, missed: Sequence[Destination], trail: Trail) -> None:
        names = [destination.name for destination in missed]
        self._rejected.update(dict.fromkeys(names, len(rejected.reasons)))
        self._on_reject(rejected, names)

    def survives(self, error: Exception, branch: Branch, missed: Sequence[Destination]) -> bool:
        if not self._skips.absorb(error, branch.skippable):
            return False
        self._leave_out_skipped()
        return True

    def _leave_out_skipped(self) -> None:
        self.wanted = {each for each in self._destinations if each.name not in self._skips.reasons}

    def _each(self, action: Callable[[Destination], object]) -> None:
        for destination in self._destinations:
            if destination.name not in self._skips.reasons:
                with self._skips.guard(destination.skippable):
                    action(destination)
