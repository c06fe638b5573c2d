import json
from http.client import HTTPConnection

import pytest

from tests.receiver.conftest import site, verb  # noqa: F401


class AdminPort:
    def __init__(self, site):  # noqa: F811
        self._site = site

    def start(self, *routes, admin=None, **options):
        self._site.configure(*routes, admin={"port": 0, **(admin or {})}, **options).start()
        self.port = self._site.logged("admin port is open")[-1]["port"]
        self.url = f"http://127.0.0.1:{self.port}/"

    def ask(self, path, method="GET", **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def metrics(self):
        return json.loads(self.ask("/metrics.json").text)

    def status(self):
        return json.loads(self.ask("/status.json").text)

    def problems(self):
        return [
            problem["title"] for problem in self.status()["problems"] if "disk of" not in problem["title"]
        ]


@pytest.fixture
def admin(site, monkeypatch):  # noqa: F811
    monkeypatch.setattr("receiver.admin.service.FRESH_SECONDS", 0)
    return AdminPort(site)
