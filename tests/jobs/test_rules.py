"""The rules of docs/delivery.md that concern jobs. Those of the journal are tested with the receiver."""

import json
import shutil

import pytest

from forwarder.faults import KILL_AT
from tests.support.jobs import (
    ALL,
    NUMBERS,
    copies,
    csv_source,
    cue,
    files,
    forward,
    ids,
    job,
    leftovers,
    multi,
    report,
    route,
    rows,
    troubled,
)
from tests.support.processes import wait_for
from tests.support.servers import free_port
from tests.support.sinks import ForwardSink

RUN = ("run", "job.yml", "--report", "report.json")


def test_rule_1_branches_that_meet_at_one_daemon_are_not_repeats(tmp_path, forwarder, daemon):
    end = daemon(route())
    relay = daemon(route(multi(forward(end), {"type": "forward", "servers": [{"port": end.port}]})))
    job(tmp_path, multi(forward(end), forward(relay)), copies(same=forward(end)))

    assert forwarder(*RUN).returncode == 0

    assert ids(end.folder / "out") == sorted(4 * ALL)
    path = (
        f"out.forward_1 > 127.0.0.1:{relay.port} route main/out.forward_1 > 127.0.0.1:{end.port} route main"
    )
    assert report(tmp_path)[path]["written"] == 60


def test_rule_2_one_attempt_wins_for_outputs_and_rejects(tmp_path, forwarder, daemon):
    receiver = daemon(route(), **{KILL_AT: "finish"})
    job(
        tmp_path,
        files("local"),
        copies(remote=forward(receiver)),
        source=csv_source(tmp_path, a=[*ALL, "oops"]),
    )
    process = forwarder.start(*RUN)
    receiver.process.wait(60)
    receiver.start()

    assert "a task runs again" in process.communicate()[1]
    assert ids(tmp_path / "local") == ids(receiver.folder / "out") == ALL
    assert len(rows(tmp_path / ".forwarder" / "rejects")) == report(tmp_path)["out"]["rejected"] == 1


def test_rule_2_prepare_fails_if_a_winner_is_missing(tmp_path, forwarder, daemon):
    receiver, hold = daemon(route()), cue(tmp_path)
    job(tmp_path, multi(troubled("local", at="prepare", hold="cue"), forward(receiver)))
    process = forwarder.start(*RUN)
    wait_for((tmp_path / "cue.reached").exists)
    next(receiver.folder.rglob("attempt.1.0.json")).unlink()
    hold.unlink()

    assert "attempt 0 of task 1 did not finish here" in process.communicate()[1]
    assert ids(tmp_path / "local") == ids(receiver.folder / "out") == leftovers(tmp_path) == []


@pytest.mark.parametrize(
    ("before", "after", "code", "loads"), [("a", "a", 0, 1), ("a", "b", 0, 2), (None, None, 4, 1)]
)
def test_rule_3_after_finishing_an_earlier_run_only_changed_input_is_loaded(
    tmp_path, forwarder, daemon, before, after, code, loads
):
    receiver = daemon(route())
    job(tmp_path, forward(receiver), source=NUMBERS | {"fingerprint": before})
    forwarder(*RUN, **{KILL_AT: "decided"})
    job(tmp_path, forward(receiver), source=NUMBERS | {"fingerprint": after})

    assert forwarder(*RUN).returncode == code
    assert ids(receiver.folder / "out") == sorted(loads * ALL)


def test_rule_3_settling_uses_the_recorded_destination_and_todays_secret(tmp_path, forwarder):
    def configure(folder, password):
        (tmp_path / "password").write_text(password)
        job(tmp_path, troubled(folder, password=password, password_file="password"))

    configure("old", "first-secret")
    forwarder(*RUN, **{KILL_AT: "decided"})
    (record,) = tmp_path.rglob("*.commit")
    assert "first-secret" not in record.read_text()
    configure("new", "second-secret")

    assert forwarder(*RUN).returncode == 0
    assert ids(tmp_path / "old") == ALL and ids(tmp_path / "new") == []


def test_rule_4_a_commit_that_cannot_succeed_exits_3_until_it_is_abandoned(tmp_path, forwarder):
    cue(tmp_path)
    stuck = troubled("stuck", name="stuck", at="commit", fail="cue")
    job(tmp_path, multi(stuck, files("fine")), source=csv_source(tmp_path, a=ALL))
    for verb in ("run", "run", "cleanup"):
        result = forwarder(verb, "job.yml", "-c", "diff.yml")
        assert result.returncode == 3
        assert "error: out.stuck: trouble on cue" in result.stderr
        assert ids(tmp_path / "fine") == ALL and leftovers(tmp_path / "stuck")
        assert (tmp_path / "diff.yml").read_text() == ""

    result = forwarder("cleanup", "job.yml", "-c", "diff.yml", "--abandon", "stuck")
    assert result.returncode == 2 and "did you mean 'out.stuck'?" in result.stderr
    result = forwarder("cleanup", "job.yml", "-c", "diff.yml", "--abandon", "out.stuck")
    assert result.returncode == 0 and "out.stuck was skipped" in result.stderr
    assert "in/a.csv" in (tmp_path / "diff.yml").read_text()
    assert ids(tmp_path / "stuck") == leftovers(tmp_path) == []


def test_rule_5_private_receivers_settle_from_under_the_jobs_state(tmp_path, forwarder):
    job(tmp_path, {"type": "null"}, copies(private=files("private")), state_dir="state")
    forwarder(*RUN, **{KILL_AT: "decided"})
    assert len(list((tmp_path / "state").rglob("*.commit"))) == 2, "the job's and its receiver's"
    job(tmp_path, {"type": "null"}, state_dir="state")

    assert forwarder("cleanup", "job.yml").returncode == 0
    assert sorted(path.name for path in (tmp_path / "private").iterdir()) == [
        "part_000.00.jsonl",
        "part_001.00.jsonl",
    ]
    assert ids(tmp_path / "private") == ALL


def test_rule_6_only_the_daemon_that_took_the_rows_can_commit_them(tmp_path, forwarder, daemon):
    receiver = daemon(route())
    data = receiver.folder / "receiver-data"
    job(tmp_path, forward(receiver, retry_timeout=0))
    forwarder(*RUN, **{KILL_AT: "decided"})
    receiver.kill()
    data.rename(tmp_path / "saved")

    receiver.start()
    result = forwarder(*RUN)
    assert result.returncode == 3 and "another daemon answers here" in result.stderr

    receiver.kill()
    shutil.copy(tmp_path / "saved" / "identity.json", data)
    receiver.start()
    result = forwarder(*RUN)
    assert result.returncode == 3 and "the transaction is unknown on this daemon" in result.stderr

    receiver.kill()
    shutil.rmtree(data)
    (tmp_path / "saved").rename(data)
    receiver.start()
    assert forwarder(*RUN).returncode == 0
    assert ids(receiver.folder / "out") == ALL


def test_rule_6_one_list_may_not_mix_daemons_and_plain_servers(tmp_path, forwarder, daemon):
    with ForwardSink() as plain:
        job(tmp_path, forward(daemon(route()), plain))
        result = forwarder(*RUN)
    assert result.returncode == 2
    assert f"mixes forward-receivers with other Forward servers (127.0.0.1:{plain.port})" in result.stderr
    assert plain.records == leftovers(tmp_path) == []


def test_rule_7_a_skipped_copy_loses_its_whole_subtree_and_names_the_previous_diff(
    tmp_path, forwarder, daemon
):
    receiver = daemon(route())
    subtree = {
        "skip_if_failed": True,
        "filters": [copies(inner=forward(receiver))],
        "out": troubled("skipped", at="prepare", fail="cue"),
    }
    job(tmp_path, files("local"), copies(optional=subtree), source=csv_source(tmp_path, a=[1]))
    assert forwarder(*RUN, "-c", "diff.yml").returncode == 0
    cue(tmp_path)
    csv_source(tmp_path, b=[2])

    result = forwarder(*RUN, "-c", "diff.yml")

    assert result.returncode == 0
    assert ids(tmp_path / "local") == [2]
    assert ids(tmp_path / "skipped") == ids(receiver.folder / "out") == [1]
    assert [name for name, share in report(tmp_path).items() if share["skipped"]][-1] == "optional"
    assert report(tmp_path)["optional.inner"]["written"] == 0
    assert json.loads((tmp_path / "report.json").read_text())["previous_diff"]["in"] == {
        "last_path": "in/a.csv"
    }
    assert '"last_path": "in/a.csv"' in result.stderr
    assert leftovers(tmp_path) == []


def test_rule_7_skip_if_failed_does_not_act_after_the_decision(tmp_path, forwarder):
    trouble = cue(tmp_path)
    job(
        tmp_path,
        files("local"),
        copies(late={"skip_if_failed": True, "out": troubled("late", at="commit", fail="cue")}),
    )
    assert forwarder(*RUN).returncode == 3
    trouble.unlink()
    assert forwarder(*RUN).returncode == 0
    assert ids(tmp_path / "late") == ALL


@pytest.mark.parametrize("step", ["write", "commit"])
def test_rule_10_a_slow_receiver_is_not_taken_for_dead(tmp_path, forwarder, daemon, step):
    hold = cue(tmp_path)
    receiver = daemon(route(troubled("out", at=step, hold=str(hold))))
    job(tmp_path, forward(receiver, ack_timeout=1.5, retry_timeout=0))
    process = forwarder.start(*RUN)
    wait_for((tmp_path / "cue.reached").exists)
    with pytest.raises(Exception, match="timed out"):
        process.wait(3.5)
    hold.unlink()
    assert process.wait() == 0
    assert ids(receiver.folder / "out") == ALL


def test_rule_10_an_abort_does_not_queue_behind_paused_pages(tmp_path, forwarder, daemon):
    hold = cue(tmp_path)
    receiver = daemon(route(troubled("out", at="write", hold=str(hold))))
    job(tmp_path, forward(receiver), source=NUMBERS | {"pages": 1000, "rows": 1000, "width": 1000})
    process = forwarder.start(*RUN)
    wait_for((tmp_path / "cue.reached").exists)

    process.terminate()

    assert process.wait() == 1
    assert [each["state"] for each in json.loads(receiver.run("transactions", "--json").stdout)] == [
        "aborting"
    ]


def test_rule_10_a_job_that_would_relay_in_a_loop_is_refused(tmp_path, forwarder, daemon):
    port = free_port()
    second = daemon(route(forward({"port": port})))
    first = daemon({"listen": {"port": port}} | route(forward(second)))
    job(tmp_path, forward(first))

    result = forwarder(*RUN)

    assert result.returncode == 1 and "the relays form a loop" in result.stderr
    assert leftovers(tmp_path) == []
