"""Changing the top-level keys of records. All else in them keeps its bytes and its order."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from forwarder import kernel
from forwarder.errors import DataError
from forwarder.kernel.buffers import (
    binary_array,
    column_of,
    fixed_array,
    fixed_data,
    run,
    selection,
    string_array,
)
from forwarder.pages import RECORD, RECORDS, Page, is_records
from forwarder.records import trees


def _names(keys: Iterable[str]) -> list[bytes]:
    return [key.encode() for key in keys]


def put(records: pa.Array, key: str, raw: pa.Array) -> pa.Array:
    """Set the key in place or append it. Where `raw` is null it keeps the value that `lift` gives."""
    if len(raw) != len(records):
        raise DataError("the columns differ in length")
    if pc.any(pc.starts_with(raw, trees.REMOVAL)).as_py():
        raise DataError("the byte 0xc1 starts no msgpack value")
    return trees.rewrite(records, {(key,): raw}, are_records=True)[0]


def drop(records: pa.Array, keys: Iterable[str]) -> pa.Array:
    return trees.rewrite(records, {(key,): trees.REMOVE_ALL for key in keys}, are_records=True)[0]


def keep(records: pa.Array, keys: Iterable[str]) -> pa.Array:
    return trees.select(records, [(key,) for key in keys], are_records=True)


def rename(records: pa.Array, names: Mapping[str, str]) -> pa.Array:
    """Rename all at once, in place. A renamed key displaces one that already had the new name."""
    return binary_array(run(kernel.rename, *column_of(records), _names(names), _names(names.values())))


def keys(records: pa.Array) -> list[str]:
    """The distinct keys, in order of first appearance."""
    return list(string_array(run(kernel.keys, *column_of(records))).unique().to_pylist())


def chosen(page: Page, mask: pa.Array) -> Page:
    """As `page.filter`. Events go by runs of rows, which takes half of Arrow's time."""
    columns = page.columns
    if not is_records(page.schema) or any(each.null_count for each in (mask, *columns)):
        return page.filter(mask)
    tags, times, indexes, raw = columns
    given = *column_of(tags), fixed_data(times), fixed_data(indexes), *column_of(raw)
    new = run(kernel.choose_events, *given, selection(mask))
    columns = [
        string_array(new[0]),
        fixed_array(times.type, new[1]),
        fixed_array(indexes.type, new[2]),
        binary_array(new[3]),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=page.schema)


def put_back(whole: pa.Array, mask: pa.Array, new: pa.Array) -> pa.Array:
    """As `pc.replace_with_mask`, and quicker in the same way."""
    if whole.type != pa.binary() or whole.null_count or mask.null_count or new.null_count:
        return pc.replace_with_mask(whole, mask, new)
    return binary_array(run(kernel.put_back, *column_of(whole), *column_of(new), selection(mask)))


def with_records(page: Page, records: pa.Array) -> Page:
    columns = page.columns
    columns[RECORDS.get_field_index(RECORD)] = records
    return pa.RecordBatch.from_arrays(columns, schema=RECORDS)
