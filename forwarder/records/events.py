"""Pages to and from Forward entries."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import kernel
from forwarder.errors import DataError
from forwarder.kernel.buffers import binary_array, column_of, fixed_array, fixed_data, run, string_array
from forwarder.pages import RECORD, RECORDS, TIME, Page
from forwarder.records.packing import from_rows
from protocol.entries import SLICE_SIZE, BadEntry, Chunk, split_chunks
from protocol.native import Buffer

_NANOSECONDS = RECORDS.field(TIME).type


def pages(
    entries: Buffer, tag: str, arrived_ns: int, first_index: int = 0
) -> Iterator[tuple[Page, list[BadEntry]]]:
    """RECORDS pages of about 2 MiB, perhaps empty, each with the bad entries among its rows.

    Events and bad entries together take the indexes from `first_index` on, as many as
    `protocol.entries.check` counts. The pages share no memory with `entries`.
    """
    return pages_of([Chunk(memoryview(entries).cast("B"), tag.encode(), arrived_ns, first_index)], SLICE_SIZE)


def pages_of(chunks: Sequence[Chunk], size: int) -> Iterator[tuple[Page, list[BadEntry]]]:
    for part in split_chunks(chunks, max_size=size):
        columns = [
            string_array(part.tags),
            fixed_array(_NANOSECONDS, part.times),
            fixed_array(pa.int64(), part.indexes),
            binary_array((part.offsets, part.records)),
        ]
        yield pa.RecordBatch.from_arrays(columns, schema=RECORDS), part.bad


def to_entries(page: Page) -> pa.Array:
    """`[EventTime, record]` for each row of a RECORDS page. The data buffer is a PackedForward body."""
    return entries_of(page.column(RECORD), page.column(TIME))


def rows_to_entries(page: Page, time_ns: int, time_column: int | None = None) -> pa.Array:
    """The same for a typed page.

    `time_column` is the position of a column of timestamps, dates or seconds, which stays in the
    record. Rows take `time_ns` if there is none, or where it is null.
    """
    default = pa.scalar(time_ns, _NANOSECONDS)
    if time_column is None:
        return entries_of(from_rows(page), pa.repeat(default, page.num_rows))
    try:
        times = _nanoseconds(page.column(time_column))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        name = page.schema.names[time_column]
        raise DataError(f"column '{name}' holds something other than times from 1970 to 2106") from None
    return entries_of(from_rows(page), times.fill_null(default))


def _nanoseconds(times: pa.Array) -> pa.Array:
    if pa.types.is_integer(times.type):
        times = times.cast(pa.int64()).view(pa.timestamp("s"))
    elif pa.types.is_floating(times.type):
        times = pc.round(pc.multiply(times.cast(pa.float64()), 1e6)).cast(pa.int64()).view(pa.timestamp("us"))
    return times.cast(_NANOSECONDS)


def entries_of(records: pa.Array, times: pa.Array) -> pa.Array:
    """`times` are nanoseconds, with no null."""
    return binary_array(run(kernel.to_entries, *column_of(records), fixed_data(times)))
