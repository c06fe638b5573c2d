"""Embulk's own remove_columns cases, through `forwarder run`."""

import pytest

from forwarder.config.document import dump_config, read_config
from tests.support import outside_cases


@pytest.fixture
def run_case(tmp_path, forwarder):
    folder = outside_cases("embulk-cases") / "remove_columns"

    def run(data, filter):
        formatter = {"type": "csv", "header_line": False, "newline": "LF"}
        job = {
            "in": {**read_config(folder / f"{data}_in.yml"), "path_prefix": str(folder / f"{data}.csv")},
            "filters": [read_config(folder / f"{filter}.yml")],
            "out": {"type": "file", "path_prefix": "out/", "file_ext": "csv", "formatter": formatter},
        }
        (tmp_path / "job.yml").write_text(dump_config(job))
        result = forwarder("run", "job.yml")
        written = b"".join(file.read_bytes() for file in sorted(tmp_path.glob("out/*")))
        return result, written, (folder / f"{data}_expected.csv").read_bytes()

    return run


@pytest.mark.parametrize(
    ("data", "filter"),
    [
        ("test_keep", "test_keep_filter"),
        ("test_keep", "test_keep_with_unmatched_filter"),
        ("test_keep_with_duplicated_column_names", "test_keep_with_duplicated_column_names"),
        ("test_remove", "test_remove_filter"),
        ("test_remove", "test_remove_with_unmatched_filter"),
    ],
)
def test_the_rows_are_embulks(run_case, data, filter):
    result, written, expected = run_case(data, filter)
    assert result.returncode == 0, result.stderr
    assert written == expected


@pytest.mark.parametrize("data", ["test_keep", "test_remove"])
def test_an_unmatched_name_fails(run_case, data):
    result, written, _ = run_case(data, f"{data}_without_unmatched_filter")
    assert (result.returncode, written) == (2, b"")
    assert "unknown column 'invalid'" in result.stderr
