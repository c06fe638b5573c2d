import gzip
import json
from contextlib import closing

import pyarrow as pa
import pytest

from forwarder.contract import Task, Transaction
from forwarder.errors import ForwarderError
from forwarder.registry import load_plugin

PAGE = pa.record_batch({"text": ["$(touch made); `touch made`"]})


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(command, **options):
    output = load_plugin(
        "output", {"type": "command", "command": command, "formatter": {"type": "jsonl"}, **options}
    )
    return closing(output.open(Transaction("$(touch made)", PAGE.schema, 0), Task(3, 0, print)))


def test_rows_reach_the_command_as_data_only(tmp_path):
    with start("cat > out.$INDEX.$SEQID", encoders=[{"type": "gzip"}]) as writer:
        writer.write(PAGE)
        writer.finish()
    assert [file.name for file in tmp_path.iterdir()] == ["out.3.0"]
    assert [json.loads(gzip.decompress((tmp_path / "out.3.0").read_bytes()))] == PAGE.to_pylist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cat >/dev/null; exit 7", "status 7"),
        ("exit 7", "status 7"),
        ("true", "stopped reading"),
        ("kill $$", "signal"),
    ],
)
def test_failures_do_not_quote_the_command(command, message):
    with pytest.raises(ForwarderError, match=message) as raised, start(f"{command} # hunter2") as writer:
        writer.write(pa.record_batch({"text": ["x" * 1000] * 2000}))
        writer.finish()
    assert "hunter2" not in str(raised.value)


def test_a_failed_task_does_not_look_like_the_end_of_the_data(tmp_path):
    with start("cat > part && mv part whole") as writer:
        writer.write(PAGE)
    assert not (tmp_path / "whole").exists()
