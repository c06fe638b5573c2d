"""Delivering one batch to one destination.

An output that can stage gets the pieces as they come, in one commit. One that cannot gets the batch once it
is complete and on record, so that a repeat is the same. An output that refuses rows without saying which gets
the batch in halves, each a commit of its own, and so on down to the rows at fault.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from forwarder import faults
from forwarder.contract import Task, Transaction
from forwarder.engine.commit import Commit
from forwarder.engine.graph import Destination
from forwarder.errors import DataError, Interrupted
from forwarder.pages import INDEX
from receiver.delivery.batching import defer
from receiver.delivery.commits import BatchNote, Counts, Ledger, NoRecord, Result, note_of, pipeline_of
from receiver.delivery.cursors import Batch, Checkpoint, CursorRecord
from receiver.delivery.held import Holding, encode_states
from receiver.delivery.pieces import Part, Piece, Rejection
from receiver.delivery.refusals import Refusals
from receiver.delivery.rejects import StagedRejects


@dataclass(frozen=True)
class Source:
    pieces: Iterable[Piece]
    batch: Callable[[], Batch]
    """As far as the pieces have come."""
    again: Callable[[], Iterable[Piece]]


def stages(destination: Destination) -> bool:
    return destination.output.stages(_transaction(Batch("", 0), destination))


def _transaction(batch: Batch, destination: Destination) -> Transaction:
    schema = destination.schema
    return Transaction(
        batch.id, schema, batch.started_at, hosted=True, partial=True, published=batch.published
    )


class BatchDelivery:
    """One try, by one of its public methods, inside a `with` block."""

    def __init__(self, ledger: Ledger, source: Source, task: Task, is_fallback: bool = False) -> None:
        self._ledger = ledger
        self._cursor = ledger.cursor
        self._source = source
        self._task = task
        self._is_fallback = is_fallback
        self._counts = Counts(batches=1)
        self._last: Piece | None = None
        self._holding = Holding(self._cursor.directory)
        self._files = ExitStack()
        self._rejects = self._new_rejects()
        """For the step that ends the batch."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def deliver(self, destination: Destination | None) -> None:
        """In one commit. Raises DataError if that is refused, and then leaves nothing."""
        parts = self._parts()
        if destination and not stages(destination):
            parts = iter(list(parts))
        if (first := next(parts, None)) is not None:
            assert destination is not None
            parts = chain(iter([first]), parts)
            del first  # Then nothing keeps its page for the whole batch.
            self._commit(destination, parts, self._parts_again, self._rejects, self._conclude)
        elif self._last:
            self._counts.batches = int(bool(self._rejects.count))
            self._ledger.record(self._conclude(Counts()))

    def deliver_in_parts(self, destination: Destination, reason: str | None) -> None:
        """`reason` is why the whole was refused, if that is known. The batch must fit in memory."""
        parts, refused = list(self._parts()), list[Rejection]()
        indexes = sorted({index for part in parts for index in part.page.column(INDEX).to_pylist()})
        if indexes:
            self._cursor.update(
                False, batch=replace(self._source.batch(), settled_below=indexes[0], published=())
            )
        ranges = [(0, len(indexes), reason)] if indexes else []
        while ranges:
            start, end, reason = ranges.pop()
            chosen = [each for part in parts if (each := _between(part, indexes[start], indexes[end - 1]))]
            if reason is None:
                try:
                    self._commit_part(destination, chosen, indexes[end - 1] + 1, refused)
                    refused = []
                except DataError as error:
                    ranges.append((start, end, str(error)))
            elif end - start > 1:
                ranges += [((start + end) // 2, end, None), (start, (start + end) // 2, None)]
            else:
                refused += [_rejection(part, reason, destination.address) for part in chosen]
        for rejection in refused:
            self._reject_written(self._rejects, rejection)
        self._ledger.record(self._conclude(Counts()))

    def overflow(self, action: Literal["reject", "drop", "hold"], reason: str, address: str | None) -> bool:
        """False if rows are to be held and would take as much room as they do in the journal."""
        for part in self._parts():
            assert self._last is not None
            if action == "hold":
                self._holding.add(0, part, self._last.arrived)
            elif action == "drop":
                self._counts.dropped += part.page.num_rows
            elif self._has_room(part.page.num_rows):
                self._rejects.add(_rejection(part, reason, address))
        if action == "hold" and sum(held.stored for held in self._holding.finish()) > self._counts.bytes / 2:
            return False
        if self._last:
            self._counts.batches = self._counts.bytes = 0
            self._ledger.record(self._conclude(Counts()))
        return True

    def _parts(self) -> Iterator[Part]:
        """The rows to write. All else in the pieces is set aside for the batch's end."""
        for piece in self._source.pieces:
            self._last, batch = piece, self._source.batch()
            self._counts.bytes += piece.stored
            self._counts.filtered += piece.filtered
            if piece.rejected and self._has_room(piece.rejected):
                for rejection in piece.rejections:
                    self._rejects.add(rejection.without(batch.settled))
                self._rejects.add_unreadable(piece.unreadable)
            for whole in piece.parts:
                part, deferred = defer(whole, batch)
                for slice_end, later in deferred:
                    self._holding.add(slice_end, later, piece.arrived)
                if part := _unsettled(part, batch):
                    yield part

    def _parts_again(self) -> Iterator[Part]:
        batch = self._source.batch()
        for piece in self._source.again():
            yield from filter(None, (_unsettled(defer(part, batch)[0], batch) for part in piece.parts))

    def _conclude(self, counts: Counts) -> Result:
        assert self._last is not None
        before, takes = self._cursor.progress.checkpoint, self._source.batch().takes
        held = (*(each for each in before.held if each.file not in takes), *self._holding.finish())
        counts.add(self._counts)
        checkpoint = Checkpoint(self._last.end, encode_states(self._last.states), held)
        return replace(_result(self._rejects, counts), checkpoint=checkpoint)

    def _commit_part(
        self, destination: Destination, parts: Sequence[Part], below: int, refused: Sequence[Rejection]
    ) -> None:
        rejects = self._new_rejects()

        def conclude(counts: Counts) -> Result:
            for rejection in refused:
                self._reject_written(rejects, rejection)
            return replace(_result(rejects, counts), settled_below=below)

        with closing(rejects):
            self._commit(destination, parts, partial(iter, parts), rejects, conclude, f"/{below}")

    def _commit(
        self,
        destination: Destination,
        parts: Iterable[Part],
        again: Callable[[], Iterator[Part]],
        rejects: StagedRejects,
        conclude: Callable[[Counts], Result],
        part_name: str = "",
    ) -> None:
        if self._ledger.output_rejected and self._ledger.rejects.options.when_full == "wait":
            self._ledger.rejects.make_room()
        self._ledger.output_rejected = False
        is_staged, batch = stages(destination), self._source.batch()
        if part_name:
            batch = replace(batch, id=batch.id + part_name, published=())
        elif batch.cuts:
            self._cursor.update(not is_staged, batch=batch)
        store = CursorRecord(self._cursor) if is_staged else NoRecord()
        faults.point("batch.cut")
        commit = Commit.start(
            store, pipeline_of(destination), _transaction(batch, destination), note_of(None)
        )
        try:
            commit.begin()
            written = self._stage(
                commit, destination, parts, again, rejects, fixes_batch=not (part_name or batch.cuts)
            )
            counts = Counts(diverted=written) if self._is_fallback else Counts(written=written)
            commit.record.note = note_of(conclude(counts))
            commit.decide()
        except Exception:
            if not commit.decided:
                self._ledger.settle(commit, is_staged)
            raise
        self._ledger.settle(commit, is_staged)

    def _stage(
        self,
        commit: Commit[BatchNote],
        destination: Destination,
        parts: Iterable[Part],
        again: Callable[[], Iterator[Part]],
        rejects: StagedRejects,
        fixes_batch: bool,
    ) -> int:
        """Gives the number of rows written."""
        refusals = Refusals(destination)
        with closing(commit.open(self._task, refusals.add)) as writer:
            for part in parts:
                _check(self._task.stop)
                writer.write(part.page, part.trail.path)
                self._reject_written(rejects, refusals.find(part))
                faults.point("batch.write")
            if fixes_batch:
                self._cursor.update(False, batch=self._source.batch())
            outcome = writer.finish()
        commit.prepare([outcome])
        for part in again() if refusals.first_unfound() else ():
            self._reject_written(rejects, refusals.find(part))
            if not refusals.first_unfound():
                break
        if reason := refusals.first_unfound():  # The output has given back rows that it had changed.
            raise DataError(reason)
        return outcome["written"][destination.name]

    def _new_rejects(self) -> StagedRejects:
        folder = self._ledger.folder
        rejects = StagedRejects(self._cursor.directory, folder.name if folder.id else None)
        return self._files.enter_context(closing(rejects))

    def _has_room(self, count: int) -> bool:
        if self._rejects.count or self._ledger.rejects.make_room():
            return True
        self._counts.dropped += count
        return False

    def _reject_written(self, rejects: StagedRejects, rejection: Rejection | None) -> None:
        """The output has had the other rows, so waiting for room is left to the next commit."""
        if rejection is not None:
            self._ledger.output_rejected = True
            if self._ledger.rejects.options.when_full == "wait" or self._has_room(len(rejection.reasons)):
                rejects.add(rejection)


def _check(stop: threading.Event) -> None:
    if stop.is_set():
        raise Interrupted("the try was given up")


def _result(rejects: StagedRejects, counts: Counts) -> Result:
    counts.rejected = rejects.count
    return Result(counts, rejects=rejects.finish(), first_reason=rejects.first_reason)


def _rejection(part: Part, reason: str, address: str | None) -> Rejection:
    return Rejection.of(part.page, [reason] * part.page.num_rows, part.trail, address)


def _between(part: Part, first: int, last: int) -> Part | None:
    indexes = part.page.column(INDEX)
    return _filtered(part, pc.and_(pc.greater_equal(indexes, first), pc.less_equal(indexes, last)))


def _unsettled(part: Part | None, batch: Batch) -> Part | None:
    if part and batch.settled_below is not None:
        part = _filtered(part, pc.greater_equal(part.page.column(INDEX), batch.settled_below))
    if part and batch.settled:
        part = _filtered(
            part, pc.invert(pc.is_in(part.page.column(INDEX), pa.array(batch.settled, pa.int64())))
        )
    return part


def _filtered(part: Part, mask: pa.BooleanArray) -> Part | None:
    return part._replace(page=part.page.filter(mask)) if mask.true_count else None
