"""All four outputs at once, under the real commands."""

import json
import socket
import time

import msgpack
import pytest

from forwarder.faults import KILL_AT
from tests.support.processes import wait_for, write_config

COLUMNS = [{"name": "id", "type": "long"}, {"name": "n", "type": "string"}]


@pytest.fixture
def services(s3_bucket, redis_db, bigquery_dataset, druid):
    """Each service's `out`, and a function that gives the ids that each holds."""
    files = {"path_prefix": "rows", "file_ext": ".jsonl", "formatter": {"type": "jsonl"}}
    table = {
        "dataset": bigquery_dataset.name,
        "table": "t",
        "column_options": [{"name": "n", "type": "INT64"}],
    }
    outs = {
        "s3": {**s3_bucket.config, **files},
        "redis": {**redis_db.config, "key": "id"},
        "bigquery": {**bigquery_dataset.config, **table},
        "druid": {"type": "druid", "url": druid.url, "datasource": "t"},
    }

    def ids():
        rows = {
            "s3": map(json.loads, b"".join(s3_bucket.objects().values()).splitlines()),
            "redis": ({"id": int(key)} for key in redis_db.client.scan_iter()),
            "bigquery": bigquery_dataset.rows("t") if "t" in bigquery_dataset.tables() else [],
            "druid": druid.rows.get("t", []),
        }
        return {name: sorted(row["id"] for row in found) for name, found in rows.items()}

    return outs, ids


def test_a_job_killed_in_its_commit_is_finished_from_another_folder(services, forwarder, tmp_path):
    outs, ids = services
    job = {
        "exec": {"state_dir": str(tmp_path / "state")},
        "in": {"type": "config", "columns": COLUMNS, "values": [[[1, "1"]], [[2, "2"]]]},
        "filters": [{"type": "copy", "copy": [{"name": "cache", "out": outs["redis"]}]}],
        "out": {"type": "multi", "outputs": [outs["s3"], outs["bigquery"], outs["druid"]]},
    }
    run = ["run", write_config(tmp_path / "job.yml", job), "--run-id", "1"]
    assert forwarder(*run, **{KILL_AT: "complete-upload"}).returncode == -9
    forwarder.folder = tmp_path / "state"
    done = forwarder(*run)
    assert done.returncode == 0, done.stderr
    assert ids() == {name: [1, 2] for name in outs}
    assert list((tmp_path / ".forwarder" / "staging").iterdir()) == []


def test_routes_take_agents_events_and_one_that_bigquery_refuses_stops_no_other(services, daemon):
    outs, ids = services
    routes = [
        {"name": name, "match": "app", "flush_interval": 0.05, "out": out}
        | ({"columns": COLUMNS} if name in ("bigquery", "druid") else {})
        for name, out in outs.items()
    ]
    receiver = daemon({"routes": routes})
    events = [[1, {"id": 1, "n": "oops"}], [1, {"id": 2, "n": "2"}]]
    with socket.create_connection(("127.0.0.1", receiver.port)) as agent:
        agent.sendall(msgpack.packb(["app", events, {"chunk": "a"}]))
        assert msgpack.unpackb(agent.recv(100)) == {"ack": "a"}
    wait_for(lambda: all(ids().values()) or time.sleep(0.3), "every route to deliver")
    assert receiver.stop() == 0
    assert ids() == {name: [1, 2] for name in outs} | {"bigquery": [2]}


def test_druid_task_exits_1_with_one_line_for_a_wrong_password(druid, forwarder, tmp_path):
    druid.credentials = ("etl", "right")
    (tmp_path / "task.json").write_text('{"type": "compact", "dataSource": "t"}')
    servers = ["--url", druid.url, "--coordinator-url", druid.url]
    done = forwarder("druid-task", "--file", "task.json", *servers, "--user", "etl", "--password", "wrong")
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Druid's Overlord at {druid.url}: HTTP 401" in line
