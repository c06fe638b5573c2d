import threading

import httpx
import pytest

from forwarder.workflows.page import Page
from forwarder.workflows.project import Project
from tests.support.browser import browse

MARKUP = "<script>document.title='ran'</script><img src=x>"


@pytest.fixture
def url(flow):
    flow.write("broken.dig", "+a:\n  <b>py>: x\n")
    flow.write(
        "a&b.dig",
        """
        schedule: {daily>: "07:00:00"}
        +group:
          +say: {echo>: "${markup}"}
          +stop: {fail>: "${markup}"}
        """,
    )
    assert flow("run", "a&b.dig", "--session", "2026-01-31", "-p", f"markup={MARKUP}").code == 1
    with flow.store() as store, Page(Project(flow.folder), store, "127.0.0.1", 0) as page:
        threading.Thread(target=page.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{page.server_port}"
        page.shutdown()


def link(document, text):
    return next(each.attributes["href"] for each in document.all("a") if each.text == text)


def test_from_the_workflows_to_a_log_in_chromium(url):
    index = browse(url)
    workflows, attempts = (table.rows()[1:] for table in index.all("table"))
    assert [workflows[0][column] for column in (0, 1, 3)] == ["a&b", "daily>: 07:00:00", "failed"]
    assert "unsupported operator '<b>py>'" in workflows[1][4]
    assert attempts[0][-1] == f"+a&b+group+stop: {MARKUP}"

    attempt = browse(url + link(index, "2026-01-31T00:00:00+00:00"))
    tree = attempt.all("table")[1].rows()[1:]
    statuses = [("+a&b", "failed"), ("+group", "failed"), ("+say", "succeeded"), ("+stop", "failed")]
    assert [(row[0], row[2]) for row in tree] == statuses
    assert all(row[4].endswith(" s") for row in tree)

    log = browse(url + link(attempt, "+say"))
    assert log.all("pre")[0].text == MARKUP + "\n"
    for document in (index, attempt, log):
        assert not document.all("script", "img", "b", "link", "form")
    assert "2026-01-31" in httpx.get(url + link(index, "a&b")).text


def test_it_is_read_only_and_answers_only_to_its_own_name(url):
    assert httpx.post(url).status_code == 501
    assert httpx.get(url, headers={"Host": "example.com"}).status_code == 403
    for path in ("/history.db", "/attempt", "/attempt?id=x", "/workflow?name=a&skip=-1"):
        assert httpx.get(url + path).status_code == 404
