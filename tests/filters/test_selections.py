"""Short cuts for chosen rows and for values that come in runs, against the plain way to the same result."""

import itertools
import json
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from forwarder import kernel, pages
from forwarder.conversions import remembering
from forwarder.conversions.remembering import Remembering
from forwarder.engine.conditional import Conditional
from forwarder.engine.routing import Conditions
from forwarder.kernel.buffers import binary_array, column_of
from forwarder.records.editing import chosen, put_back
from forwarder.registry import load_plugin
from tests.filters.support import Collector, Run, events, pairs

RECORDS = [
    {"log": '{"a": 1, "time": "2024-05-06T07:08:09.123456789Z"}', "a": 0, "k": {"pod": "x"}},
    {"log": '{"a": 2, "b": 3}', "k": {"pod": "x"}},
    {"log": '{"b": 4, "a": 5}', "k": 7},
    {"log": '{"b": 6, "b": 7}'},
    {"log": '{"time": "soon"}'},
    {"log": "no JSON", "k": {"pod": "y"}},
    {"other": 1},
    pairs("log", "{}", "log", '{"log": "twice"}'),
]
OPTIONS = [
    [{}, {"on_error": "pass", "error_key": "why"}, {"on_error": "reject", "required": True}],
    [
        {},
        {"keep_source": True},
        {"keep_other_fields": False},
        {"keep_other_fields": False, "keep_source": True},
    ],
    [{}, {"into": "$.k.parsed"}, {"prefix": "p_", "time_key": "time"}],
]


def masks(count, seed):
    """Slices, with runs of every length."""
    chance = random.Random(seed)
    for share in (0, 0.1, 0.5, 0.9, 1):
        yield pa.array([chance.random() < share for _ in range(count + 3)]).slice(3)


@pytest.mark.parametrize("options", [a | b | c for a, b, c in itertools.product(*OPTIONS)], ids=str)
def test_a_parse_with_when_does_to_each_row_what_it_would_alone(options):
    section, page = {"type": "parse", "field": "log", "format": "json", **options}, events(*RECORDS * 3)
    alone = [Run(section, page.slice(row, 1)) for row in range(len(page))]
    for mask in masks(len(page), str(options)):
        run, fits = Collector(), mask.to_pylist()
        result = Conditional(load_plugin("filter", section), lambda _, mask=mask: mask).apply(page, run.task)
        expected = [alone[row].page if fit else page.slice(row, 1) for row, fit in enumerate(fits)]
        assert result.equals(pa.concat_batches(expected))
        assert run.rejects == [each for one in itertools.compress(alone, fits) for each in one.rejects]
        assert run.counts.total() == sum(one.counts.total() for one in itertools.compress(alone, fits))


@pytest.mark.parametrize("count", [0, 1, 8, 9, 4000])
def test_choosing_and_putting_back_equal_arrows(count):
    page = events(*({"n": n, "text": "x" * (n % 200)} for n in range(count)))
    whole = page.column(pages.RECORD)
    for mask in masks(count, count) if count else [pa.array([], pa.bool_())]:
        assert chosen(page, mask).equals(page.filter(mask))
        new = pa.array([b"new %d" % n for n in range(mask.true_count)], pa.binary())
        assert put_back(whole, mask, new).equals(pc.replace_with_mask(whole, mask, new))


@pytest.mark.parametrize("start", [0, 3, 9])
def test_the_kernel_never_sees_the_bytes_under_a_null(start):
    texts = [b"%d" % n for n in range(40)]
    for row in range(start, 40):
        valid = pa.array([n != row for n in range(40)])
        hidden = binary_array(column_of(pa.array(texts)), valid).slice(start)
        assert binary_array(column_of(hidden)).to_pylist() == [each or b"" for each in hidden.to_pylist()]


def test_a_part_is_found_wherever_it_stands():
    chance = random.Random(1)
    texts = [bytes(chance.choices(b"ab", k=chance.randrange(50))) for _ in range(500)]
    for size in (1, 2, 5, 8, 17):
        part = texts[size * 7].ljust(size, b"a")[:size]
        assert list(kernel.contains(*column_of(pa.array(texts)), part)) == [part in text for text in texts]


def test_a_function_is_asked_once_for_a_value_until_too_many_are_known(monkeypatch):
    monkeypatch.setattr(remembering, "_MOST_KNOWN_SIZE", 350)
    asked = []

    def seconds(texts):
        asked.extend(texts.to_pylist())
        return pa.array([int(text) if text else None for text in texts.to_pylist()], pa.timestamp("s"))

    remembered = Remembering(seconds, pa.timestamp("s"))
    for values, new in [
        (["0", None, "5", "0"], ["0", "", "5"]),
        (["5", "", "6"], ["6"]),
        (["5"], ["5"]),
    ]:
        asked.clear()
        column = pa.array([value for value in values for _ in range(20)])
        result = remembered(column)
        assert asked == new
        assert result.equals(seconds(column))


def test_a_condition_on_the_tag_and_the_clock_is_not_remembered(monkeypatch):
    page = events(*[{}] * 20)
    mask = Conditions(None).of(pages.RECORDS, "ruby{tag == 'app' && Time.now.to_i > 0}")
    monkeypatch.setattr(Remembering, "__call__", lambda *_: pytest.fail("it was remembered"))
    assert mask(page).true_count == 20


@pytest.mark.parametrize("run", [1, 40])
def test_event_times_are_the_same_on_every_page(run):
    times = ["2024-05-06T07:08:09.123456789Z", 1715000000, "soon", None, "2024-05-06 07:08:09 +0900"]
    lines = [{"log": json.dumps({"time": one})} for one in times]
    section = {"type": "parse", "field": "log", "format": "json", "time_key": "time", "on_error": "pass"}
    page, plugin = events(*(line for line in lines for _ in range(run))), load_plugin("filter", section)
    expected = [1714979289123456789, 1715000000 * 10**9, None, None, 1714946889 * 10**9]
    for _ in range(2):
        found = plugin.apply(page, Collector().task).column(pages.TIME).view(pa.int64()).to_pylist()
        assert found == [expected[row // run] or row for row in range(len(page))]
