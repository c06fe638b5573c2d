"""Daemons that share a destination, and runs that come back to a fleet that has changed."""

import shutil
import sqlite3
from contextlib import closing

from forwarder.faults import KILL_AT
from tests.support.jobs import ALL, copies, cue, files, forward, ids, job, leftovers, multi, route, troubled

RESUMABLE = ("run", "job.yml", "-r", "resume.json")


def fleet(daemon, count, out=None):
    return [each.ready() for each in [daemon(route(out), start=False).launch() for _ in range(count)]]


def test_daemons_with_one_config_each_add_their_share_to_what_they_share(tmp_path, forwarder, daemon):
    end = daemon(route())
    table = {"type": "sqlite", "database": str(tmp_path / "rows.db"), "table": "loaded", "mode": "insert"}
    job(tmp_path, forward(*fleet(daemon, 2, multi(table, files(tmp_path / "shared"), forward(end)))))

    result = forwarder("run", "job.yml")

    assert result.returncode == 0, result.stderr
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        assert [id for (id,) in database.execute("SELECT id FROM loaded ORDER BY id")] == ALL
    assert ids(tmp_path / "shared") == ids(end.folder / "out") == ALL


def test_a_run_that_lost_tasks_after_a_daemon_prepared_is_loaded_afresh(tmp_path, forwarder, daemon):
    prepared, forgetful = fleet(daemon, 2)
    job(tmp_path, multi(forward(prepared), forward(forgetful)))
    forwarder(*RESUMABLE, **{KILL_AT: "prepare"})
    forgetful.kill()
    shutil.rmtree(forgetful.folder / "receiver-data" / "transactions")
    forgetful.start()

    result = forwarder(*RESUMABLE)

    assert result.returncode == 0, result.stderr
    assert ids(prepared.folder / "out") == ids(forgetful.folder / "out") == ALL
    assert leftovers(prepared.folder) == leftovers(tmp_path / ".forwarder") == []


def test_a_copy_skipped_after_it_prepared_is_aborted_once_its_daemon_is_back(tmp_path, forwarder, daemon):
    receiver = daemon(route())
    optional = {"skip_if_failed": True, "out": forward(receiver, retry_timeout=0)}
    job(tmp_path, files("local"), copies(optional=optional))
    forwarder(*RESUMABLE, **{KILL_AT: "decide"})
    receiver.kill()
    assert forwarder(*RESUMABLE).returncode == 0
    receiver.start()

    assert forwarder("cleanup", "job.yml").returncode == 0
    assert ids(tmp_path / "local") == ALL
    assert ids(receiver.folder / "out") == leftovers(tmp_path) == []


def test_a_run_that_keeps_no_tasks_is_loaded_afresh_once_a_daemon_prepared(tmp_path, forwarder, daemon):
    receiver = daemon(route())
    with closing(sqlite3.connect(tmp_path / "queue.db")) as database:
        database.executescript("CREATE TABLE queue (id INTEGER); INSERT INTO queue VALUES (1), (2)")
    source = {"type": "sqlite", "database": "queue.db", "table": "queue", "after_select": "DELETE FROM queue"}
    job(tmp_path, forward(receiver), source=source)
    forwarder(*RESUMABLE, **{KILL_AT: "decide"})

    assert forwarder(*RESUMABLE).returncode == 0
    assert ids(receiver.folder / "out") == [1, 2]


def test_what_a_private_receiver_could_not_tidy_up_is_tidied_up_later(tmp_path, forwarder):
    trouble = cue(tmp_path)
    job(tmp_path, {"type": "null"}, copies(kept=troubled("kept", at="release", fail="cue")))
    assert forwarder("run", "job.yml").returncode == 0
    assert leftovers(tmp_path / "kept")
    trouble.unlink()

    assert forwarder("cleanup", "job.yml").returncode == 0
    assert ids(tmp_path / "kept") == ALL and leftovers(tmp_path) == []
