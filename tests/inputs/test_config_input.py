from datetime import UTC, datetime

import pytest

from forwarder.config.document import parse_config
from forwarder.contract import Task
from forwarder.errors import ConfigError
from forwarder.registry import load_plugin

SECTION = """type: config
columns:
- {name: id, type: long}
- {name: text, type: string}
- {name: day, type: timestamp, format: '%Y%m%d'}
- {name: more, type: json}
values:
- - [1, 0123, 20240102, {a: [1.5, true]}]
  - [null, null, null, null]
- - ROW
"""


def load(row):
    return load_plugin("input", parse_config(SECTION.replace("ROW", row), "job.yml"))


def test_tasks_rows_and_cells():
    source = load("['2', 'a \"b\"', null, x]")
    tasks = [
        [
            list(row.values())
            for page in source.read(task, source.schema(), Task(0, 0, print))
            for row in page.to_pylist()
        ]
        for task in source.plan().tasks
    ]
    assert tasks == [
        [[1, "0123", datetime(2024, 1, 2, tzinfo=UTC), '{"a":[1.5,true]}'], [None] * 4],
        [[2, 'a "b"', None, '"x"']],
    ]
    assert source.plan().fingerprint != load("[3, a, null, x]").plan().fingerprint


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("[1, a]", "2 cells for 4 columns"),
        ("[1.5, a, ~, ~]", "'id' is not a long"),
        ("[1, a, 20240230, ~]", "'day'"),
    ],
)
def test_a_bad_cell_names_its_line(row, message):
    with pytest.raises(ConfigError, match=f"job.yml:10: .*{message}"):
        load(row)
