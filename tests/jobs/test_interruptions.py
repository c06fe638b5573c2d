"""A job that is told to stop while it waits, or that loses whoever reads it."""

import signal

from forwarder.faults import KILL_AT
from tests.support.jobs import NUMBERS, copies, files, forward, ids, job, leftovers, multi, route
from tests.support.processes import Forwarder
from tests.support.servers import free_port

IMPATIENT = "from forwarder.cli import main, signals; signals.GRACE_SECONDS = 0.2; main.main()"


def interrupt_once_it_waits(process):
    assert any("trying again" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    return process.wait(), process.stderr.read()


def test_a_signal_ends_the_wait_for_a_server(tmp_path, forwarder):
    job(tmp_path, multi(files("local"), forward({"port": free_port()})))
    code, said = interrupt_once_it_waits(forwarder.start("run", "job.yml"))
    assert code == 1 and "error: stopped by SIG" in said
    assert leftovers(tmp_path) == []


def test_a_decided_run_whose_daemon_is_gone_exits_3_until_it_is_abandoned(tmp_path, forwarder, daemon):
    receiver = daemon(route())
    job(tmp_path, forward(receiver))
    (tmp_path / "report.json").write_text('{"status": "committed"}')
    forwarder("run", "job.yml", "--report", "report.json", **{KILL_AT: "decided"})
    assert (tmp_path / "report.json").read_text() == ""
    receiver.kill()

    forwarder.command = (Forwarder.command[0], "-c", IMPATIENT)
    for verb in ("run", "cleanup"):
        code, said = interrupt_once_it_waits(forwarder.start(verb, "job.yml"))
        assert code == 3 and "the next run" in said

    result = forwarder("cleanup", "job.yml", "--abandon", "out")
    assert result.returncode == 0
    assert "forward-receiver transactions" in result.stderr and "try again later" not in result.stderr


def test_a_reader_that_closes_stdout_fails_the_job_and_nothing_is_published(tmp_path, forwarder):
    job(tmp_path, files("out"), copies(shown={"type": "stdout"}), source=NUMBERS | {"width": 10_000})
    process = forwarder.start("run", "job.yml")
    process.stdout.readline()
    process.stdout.close()
    assert "has closed the pipe" in process.stderr.read() and process.wait() == 1
    assert ids(tmp_path / "out") == leftovers(tmp_path) == []
