import msgpack
import pyarrow as pa
import pytest

from forwarder import records
from tests.filters.support import Run, events, raw_of
from tests.protocol.generators import Generator
from tests.support.wire import packed, pairs


def edited(edit, record, *arguments):
    return edit(pa.array([record]), *arguments)[0].as_py()


def raw(value):
    return pa.array([value], pa.binary())


def test_edits_agree_with_dictionaries():
    g = Generator(4)
    names = [f"k{n}" for n in range(20)]
    rows = [{name: g.plain(2) for name in g.sample(names, g.randint(0, 18))} for _ in range(100)]
    column, chosen = pa.array(map(packed, rows)), names[:3]

    def check(found, change):
        assert found.to_pylist() == [packed(change(row)) for row in rows]

    check(records.drop(column, chosen), lambda row: {k: v for k, v in row.items() if k not in chosen})
    check(records.keep(column, chosen), lambda row: {k: v for k, v in row.items() if k in chosen})
    check(records.put(column, "k1", pa.array([packed("new")] * 100)), lambda row: row | {"k1": "new"})
    swap = {"k1": "k2", "k2": "k1", "k3": "é" * 20}
    check(records.rename(column, swap), lambda row: {swap.get(k, k): v for k, v in row.items()})
    assert records.keys(column) == list({key: None for row in rows for key in row})


def test_all_that_an_edit_does_not_name_keeps_its_bytes():
    odd = b"\xda\0\1a\xcf\0\0\0\0\0\0\0\1" + b"\xc4\1b\xa1\xff"
    assert edited(records.drop, b"\x83" + odd + packed("c", 1), ["c"]) == b"\x82" + odd


def test_a_renamed_key_displaces_one_with_its_new_name():
    assert edited(records.rename, pairs("b", 1, "a", 2), {"a": "b"}) == pairs("b", 2)
    assert edited(records.rename, pairs("b", 1), {"a": "b"}) == pairs("b", 1)


def test_putting_null_changes_nothing():
    assert edited(records.put, pairs("a", 1), "a", raw(None)) == pairs("a", 1)
    assert edited(records.put, pairs("a", 1), "b", raw(None)) == pairs("a", 1)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("k", b"\xa1k"),
        ("k", b"\xd9\1k"),
        ("k", b"\xc4\1k"),
        ("7", b"\7"),
        ("null", b"\xc0"),
        ("\ufffd", b"\xa1\xff"),
    ],
)
def test_no_spelling_of_a_duplicate_key_lets_a_secret_past_an_edit(name, spelling):
    record = b"\x83" + spelling + packed("secret", "other", 1, name, None)
    assert records.lift(pa.array([record]), name).json.to_pylist() == ["null"]
    for result in (
        edited(records.put, record, name, raw(packed("***"))),
        edited(records.put, record, name, raw(None)),
        edited(records.drop, record, [name]),
        edited(records.keep, record, ["other"]),
        edited(records.drop, edited(records.rename, record, {name: "moved"}), ["moved"]),
    ):
        assert b"secret" not in result
        assert msgpack.unpackb(result, raw=True, strict_map_key=False)[b"other"] == 1


@pytest.mark.parametrize("type", ["mask", "hash"])
@pytest.mark.parametrize("last", ["other", None])
def test_mask_and_hash_leave_no_duplicate_behind(type, last):
    twice = pairs("k", "secret", b"k", last)
    for name, record in [("k", twice), ("$.outer.k", b"\x82" + (packed("outer") + twice) * 2)]:
        (result,) = raw_of(Run({"type": type, "columns": [{"name": name}]}, events(record)).page)
        assert b"secret" not in result
