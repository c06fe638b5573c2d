"""Changing an event's tag and time."""

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.conversions.arrays import only_where
from forwarder.pages import RECORDS, TIME, Page
from protocol.native.codes import MAX_TAG_SIZE, TIME_END

_NANOSECONDS = RECORDS.field(TIME).type


def event_times(times: pa.Array) -> pa.Array:
    """Null where a time is outside the years that an event may have, 1970 to 2106."""
    seconds = pc.floor_temporal(times, unit="second").cast(pa.timestamp("s", times.type.tz)).cast(pa.int64())
    return only_where(pc.and_(pc.greater_equal(seconds, 0), pc.less(seconds, TIME_END)), times).cast(
        _NANOSECONDS
    )


def event_tags(tags: pa.Array) -> pa.Array:
    """Null where a text cannot be a tag."""
    sizes = pc.binary_length(tags)
    return only_where(pc.and_(pc.greater(sizes, 0), pc.less_equal(sizes, MAX_TAG_SIZE)), tags)


def with_part(page: Page, column: str, values: pa.Array) -> Page:
    """The records with a new TAG or TIME wherever `values` has one."""
    position = RECORDS.get_field_index(column)
    values = pc.coalesce(values, page.column(position)) if values.null_count else values
    return page.set_column(position, RECORDS.field(position), values)
