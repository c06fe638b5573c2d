"""The public plugin API, and the package that docs/plugins.md walks through."""

import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

import forwarder as api
from tests.support import ROOT

EXAMPLE = ROOT / "configs" / "example-plugin"


def test_the_manual_lists_exactly_what_is_exported():
    table = (ROOT / "docs" / "plugins.md").read_text().partition("## The API")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)", " ".join(re.findall(r"^\| ([^|]+)", table, re.MULTILINE)))
    assert sorted(listed) == sorted(api.__all__)
    assert api.Filter.__module__ == "forwarder.contract"
    assert all(getattr(api, name) for name in listed)
    assert not hasattr(api, "Plugin")


def test_importing_the_package_loads_no_library():
    script = "import sys, forwarder; assert not {'pyarrow', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_the_example_installs_and_runs(tmp_path, forwarder):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True)

    result = forwarder("run", str(EXAMPLE / "job.yml"), PYTHONPATH=str(site))

    assert result.returncode == 0, result.stderr
    [folder] = (tmp_path / "out").iterdir()
    assert not folder.name.startswith(".")
    assert [row for file in sorted(folder.iterdir()) for row in rows_in(file)] == [
        {"id": 1, "email": "ann@example.com", "domain": "example.com"},
        {"id": 3, "email": "bo@example.org", "domain": "example.org"},
    ]
    rejects = "".join(file.read_text() for file in (tmp_path / ".forwarder").rglob("*.jsonl"))
    assert "the address has no domain" in rejects


def rows_in(file):
    return pa.ipc.open_file(file).read_all().to_pylist()


def test_the_example_output_keeps_the_contract(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    from forwarder_example.folder import FolderOptions, FolderOutput

    def output():
        return FolderOutput(FolderOptions(path=str(tmp_path)))

    def stage(txn, attempt):
        output().begin(txn)
        writer = output().open(txn, api.Task(0, attempt, print))
        writer.write(pa.record_batch({"id": [attempt]}))
        report = writer.finish()
        writer.close()
        return report

    txn, undone = (api.Transaction(id, pa.schema({"id": pa.int64()}), 0) for id in ("kept", "undone"))
    _, winner = stage(txn, 0), stage(txn, 1)
    lost = stage(undone, 0)
    for _ in range(2):
        output().commit(txn, [winner])
        output().abort(undone)
    assert [folder.name for folder in tmp_path.iterdir()] == [txn.key]
    assert [rows_in(file) for file in (tmp_path / txn.key).iterdir()] == [[{"id": 1}]]
    with pytest.raises(api.ForwarderError, match="is gone"):
        output().prepare(undone, [lost])
