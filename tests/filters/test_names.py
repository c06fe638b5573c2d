"""remove_columns and rename."""

import pyarrow as pa
import pytest

from tests.filters.support import Run, events, pairs, raw_of, refusal, rows, table

# Encodings that a decoder and an encoder would not give back: a wide 1, a float32, bad UTF-8, an ext.
ODD = ("wide", b"\xcd\x00\x01", "single", b"\xca\x3f\x80\0\0", "bad", b"\xa2\xff\xfe", 7, b"\xd4\x05x")


def named(*names):
    return pa.RecordBatch.from_arrays([pa.array([1])] * len(names), names=list(names))


def test_keep_leaves_the_order_of_the_input():
    assert Run("{type: remove_columns, keep: [c, a]}", named("a", "b", "c", "a")).schema.names == [*"aca"]


def test_an_unknown_column_is_refused_with_its_line():
    config = "type: remove_columns\nremove:\n  - id\n  - emial\n"
    page = table(id=[1], email=["x"])
    assert str(refusal(config, page)) == "job.yml:4: unknown column 'emial'; did you mean 'email'?"
    assert rows(config + "accept_unmatched_columns: true", page) == [{"email": "x"}]


def test_records_lose_only_the_named_keys():
    page = events(pairs("agent", "x", *ODD, "agent", "y"), pairs(*ODD), {"agent": None})
    run = Run("{type: remove_columns, keep: [agent, absent]}", page)
    assert raw_of(run.page) == [pairs("agent", "x", "agent", "y"), pairs(), pairs("agent", None)]
    run = Run("{type: remove_columns, remove: [agent, bad]}", page)
    assert raw_of(run.page) == [pairs(*ODD[:4], *ODD[6:])] * 2 + [pairs()]
    assert run.page.select([0, 1, 2]) == page.select([0, 1, 2])


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        ("rule: lower_to_upper", ["aB"], ["AB"]),
        ("rule: upper_to_lower", ["aB"], ["ab"]),
        ("rule: truncate, max_length: 2", ["abc", "d"], ["ab", "d"]),
        ("rule: truncate", ["a" * 130], ["a" * 128]),
        (r"rule: regex_replace, match: '([a-z])(\p{Upper})', replace: '$1_$2'", ["aBcD"], ["a_Bc_D"]),
        ("rule: regex_replace, match: '^(?<n>x+)', replace: '${n}0'", ["xxa", "ax"], ["xx0a", "ax"]),
        ("rule: character_types, pass_types: [a-z], pass_characters: '-'", ["a-B é1"], ["a-____"]),
        ("rule: first_character_types, pass_types: [a-z], prefix: _", ["1a", "b"], ["_1a", "b"]),
        ("rule: first_character_types, pass_types: [a-z], replace: x", ["1a", "b"], ["xa", "b"]),
    ],
)
def test_rules(rule, before, after):
    config = f"{{type: rename, rules: [{{{rule}}}]}}"
    assert Run(config, named(*before)).schema.names == after
    assert list(rows(config, events(dict.fromkeys(before)))[0]) == after


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        ("offset: 1", ["a", "a", "a"], ["a", "a_2", "a_3"]),
        ("offset: 1", ["a", "a", "a_2"], ["a", "a_3", "a_2"]),
        ("offset: 0, digits: 3, delimiter: '-'", ["a", "a"], ["a", "a-001"]),
        ("max_length: 8", ["abcdefghij", "abcdefghij"], ["abcdefgh", "abcdef_2"]),
    ],
)
def test_unique_number_suffix(options, before, after):
    config = f"{{type: rename, rules: [{{rule: unique_number_suffix, {options}}}]}}"
    assert Run(config, named(*before)).schema.names == after


def test_columns_swap_and_come_before_rules():
    config = "{type: rename, columns: {a: b, b: a}, rules: [{rule: lower_to_upper}]}"
    run = Run(config, table(a=("json", ["{}"]), b=[1]))
    assert (run.rows, run.types) == ([{"B": "{}", "A": 1}], ["json", "long"])
    assert rows(config, events({"a": 1, "b": 2}, {"c": {"a": 1}})) == [{"B": 1, "A": 2}, {"C": {"a": 1}}]


def test_renaming_keeps_the_other_bytes():
    kept = ODD[:4] + ODD[6:]
    run = Run("{type: rename, columns: {a: z, absent: y}}", events(pairs("a", b"\xd0\x01", *kept)))
    assert raw_of(run.page) == [pairs("z", b"\xd0\x01", *kept)]


def test_keys_that_would_collide_reject_their_record_alone():
    page = events({"log": 1}, {"log": 2, "message": 3}, {}, {"message": 4}, {"log": 5})
    run = Run("{type: rename, columns: {log: message}}", page)
    assert run.rows == [{"message": 1}, {}, {"message": 4}, {"message": 5}]
    assert run.rejects == [({"log": 2, "message": 3}, "rename would give two keys the name 'message'")]


def test_numbers_depend_on_the_record_and_not_on_its_neighbours():
    config = "{type: rename, rules: [{rule: upper_to_lower}, {rule: unique_number_suffix}]}"
    page = events({"ID": 1}, {"id": 2, "ID": 3}, {"Id": 4})
    assert rows(config, page) == [{"id": 1}, {"id": 2, "id_2": 3}, {"id": 4}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("columns: {b: c}", "unknown column 'b'"),
        ("rules: [{rule: truncate, match: x}]", "the rule truncate has no option 'match'"),
        ("rules: [{rule: regex_replace, match: '(', replace: x}]", "regular expression '('"),
        ("rules: [{rule: regex_replace, match: a, replace: $1}]", "names no group"),
    ],
)
def test_rename_mistakes(options, message):
    error = refusal(f"type: rename\n{options}", named("a"))
    assert message in error.message
    assert error.location == "job.yml:2"
