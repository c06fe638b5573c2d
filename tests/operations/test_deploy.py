"""The files of configs/deploy, and the manual's list of metrics."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from receiver.admin.metrics import HELP, PREFIX
from tests.support import ROOT

DEPLOY = ROOT / "configs" / "deploy"


@pytest.mark.parametrize("source", ["receiver.yml.liquid", "statefulset.yml"])
def test_the_configs_are_valid_and_only_with_a_key(site, verb, monkeypatch, source):
    text = (DEPLOY / source).read_text()
    site.config = site.path / "receiver.yml.liquid"
    if source == "statefulset.yml":
        text = next(yaml.safe_load_all(text))["data"][site.config.name]
    site.config.write_text(text)
    monkeypatch.setenv("FORWARD_SHARED_KEY", "")
    assert verb("check")[0] == 2
    monkeypatch.setenv("FORWARD_SHARED_KEY", "a-key")
    assert verb("check", "--for-reload")[0] == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "forward-receiver.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/forward-fanout/bin/forward-receiver", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr


def test_the_manual_lists_every_metric_and_alerts_only_on_those():
    manual = (ROOT / "docs" / "operations.md").read_text()
    assert [name for name in HELP if f"`{name}`" not in manual] == []
    assert set(re.findall(rf"{PREFIX}(\w+)", manual)) <= set(HELP)
