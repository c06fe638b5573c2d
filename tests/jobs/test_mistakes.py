"""Slips on the command line and in the job's surroundings are named before anything is loaded."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from forwarder.cli import main
from tests.support.jobs import csv_source, files, forward, ids, job, route
from tests.support.processes import Daemon
from tests.support.sinks import ForwardSink


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("forwarder.cli.run.Signals", Mock)
    job(tmp_path, files("out"), source=csv_source(tmp_path, a=[1]))
    return lambda *arguments: (main.run(["run", *arguments]), capsys.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("job.yml -c job.yml", "the job and -c are both job.yml"),
        ("job.yml --report ./job.yml", "the job and --report are both job.yml"),
        ("job.yml -c new -r new", "-c and -r are both new"),
        ("diff.yml -c job.yml", "job.yml is a job"),
        ("job.yml -c pipe", "-c needs an ordinary file"),
        ("job.yml -r pipe", "-r needs an ordinary file"),
    ],
)
def test_a_run_replaces_no_file_that_is_something_else(tmp_path, run, arguments, message):
    os.mkfifo("pipe")
    Path("diff.yml").write_text("in: {last_path: in/0.csv}")
    before = Path("job.yml").read_text()
    code, said = run(*arguments.split())
    assert code == 2 and message in said
    assert Path("job.yml").read_text() == before and ids(tmp_path / "out") == []


def test_a_diff_with_its_last_path_deleted_loads_from_the_start(tmp_path, run):
    Path("diff.yml").write_text("in:\nout: {}\n")
    assert run("job.yml", "-c", "diff.yml")[0] == 0
    assert ids(tmp_path / "out") == [1]


def test_a_diff_in_a_read_only_folder_is_refused_before_the_load(tmp_path, run, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "etc")  # Modes do not stop root.
    code, said = run("job.yml", "-c", "etc/diff.yml")
    assert code == 2 and "etc is not writable" in said
    assert ids(tmp_path / "out") == []


def test_a_state_folder_that_cannot_be_made_names_its_option(run):
    Path(".forwarder").touch()
    code, said = run("job.yml")
    assert code == 1 and ".forwarder" in said and "`exec.state_dir`" in said


@pytest.mark.parametrize("as_events", [False, True])
def test_two_columns_of_one_name_never_become_one_key(tmp_path, run, as_events):
    with ForwardSink() as sink:
        out = forward(sink) if as_events else files("out")
        job(tmp_path, out, {"type": "rename", "columns": {"name": "id"}}, source=csv_source(tmp_path))
        code, said = run("job.yml")
    assert code == 2 and "cannot hold two columns named 'id'" in said


def test_rows_without_columns_are_not_counted_as_written_to_an_empty_file(tmp_path, run):
    nothing_left = {"type": "remove_columns", "remove": ["id", "name"]}
    job(tmp_path, files("out", formatter={"type": "csv"}), nothing_left, source=csv_source(tmp_path))
    code, said = run("job.yml")
    assert code == 1 and "no columns left" in said


def test_ctrl_c_during_the_imports_is_no_traceback(monkeypatch):
    monkeypatch.setattr(main, "_parser", Mock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr(main, "startup", startup := Mock())
    main.main()
    startup.leave.assert_called_once_with(1)


def test_transactions_from_the_wrong_folder_does_not_say_that_there_are_none(tmp_path):
    result = Daemon(tmp_path, route()).run("transactions")
    assert result.returncode == 2 and f"no data_dir at {tmp_path}" in result.stderr
