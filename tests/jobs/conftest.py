import pytest

from tests.support.jobs import PLUGINS


@pytest.fixture(autouse=True)
def trouble_plugins(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGINS))
