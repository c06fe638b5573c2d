"""A job sends plain rows to real Fluentd and Fluent Bit."""

import json

import pytest

from tests.support.certificates import make_certificates
from tests.support.jobs import csv_source, forward, job, report
from tests.support.peers import fluent_bit, fluentd
from tests.support.servers import free_port

SETTINGS = ["plain", "gzip, shared key and TLS"]
IDS = list(range(100_000))
"""Enough for several messages."""


def run_job(tmp_path, forwarder, peer, port, certificates):
    options = {"ack_timeout": 20}
    if certificates:
        options |= {"compress": "gzip", "shared_key": "key", "tls": {"ca_file": certificates.ca}}
        options |= {"username": "loader", "password": "word"}
    job(tmp_path, forward({"port": port}, **options), source=csv_source(tmp_path, a=IDS))
    peer.await_port(port)
    result = forwarder("run", "job.yml", "--report", "report.json")
    assert result.returncode == 0, result.stderr
    assert "at least once" in result.stderr


def received(peer, count):
    def records():
        lines = [line for line in peer.log().splitlines() if line.startswith('{"id"') and line.endswith("}")]
        return len(lines) >= count and [json.loads(line) for line in lines]

    return peer.until(records)


def start_fluentd(tmp_path, port, extra):
    source = f"<source>\n@type forward\nbind 127.0.0.1\nport {port}\n{extra}</source>\n"
    return fluentd(
        tmp_path, source + "<match test.rows>\n@type stdout\n<format>\n@type json\n</format>\n</match>\n"
    )


def start_fluent_bit(tmp_path, port, extra):
    return fluent_bit(
        tmp_path,
        ("INPUT", {"name": "forward", "listen": "127.0.0.1", "port": port} | extra),
        (
            "OUTPUT",
            {"name": "stdout", "match": "test.rows", "format": "json_lines", "json_date_key": "false"},
        ),
    )


@pytest.mark.parametrize("settings", SETTINGS)
def test_fluentd(tmp_path, forwarder, settings):
    port, extra = free_port(), ""
    if certificates := settings != "plain" and make_certificates(tmp_path):
        extra = f"<transport tls>\ncert_path {certificates.cert}\n"
        extra += f"private_key_path {certificates.key}\n</transport>\n"
        extra += "<security>\nself_hostname peer\nshared_key key\nuser_auth true\n"
        extra += "<user>\nusername loader\npassword word\n</user>\n</security>\n"
    with start_fluentd(tmp_path, port, extra) as peer:
        run_job(tmp_path, forwarder, peer, port, certificates)
        assert received(peer, len(IDS)) == [{"id": id, "name": "x"} for id in IDS]


@pytest.mark.parametrize("settings", SETTINGS)
def test_fluent_bit(tmp_path, forwarder, settings):
    port, extra = free_port(), {}
    if certificates := settings != "plain" and make_certificates(tmp_path):
        extra = {"tls": "on", "tls.crt_file": certificates.cert, "tls.key_file": certificates.key}
        extra |= {"shared_key": "key", "self_hostname": "peer", "security.users": "loader word"}
    with start_fluent_bit(tmp_path, port, extra) as peer:
        run_job(tmp_path, forwarder, peer, port, certificates)
        assert sorted(record["id"] for record in received(peer, len(IDS))) == IDS


@pytest.mark.parametrize(
    ("start", "limit"),
    [(start_fluentd, "chunk_size_limit 1m\n"), (start_fluent_bit, {})],
    ids=["fluentd", "fluent-bit"],
)
def test_a_row_over_the_peers_limit_is_reported_and_the_rest_arrive(tmp_path, forwarder, start, limit):
    source, port = csv_source(tmp_path, a=range(10)), free_port()
    with (tmp_path / "in" / "a.csv").open("a") as file:
        file.write(f"10,{'x' * 7_000_000}\n")
    with start(tmp_path, port, limit) as peer:
        job(tmp_path, forward({"port": port}, ack_timeout=2), source=source)
        peer.await_port(port)
        assert forwarder("run", "job.yml", "--report", "report.json").returncode == 0
        assert sorted(record["id"] for record in received(peer, 10)) == list(range(10))
    assert (report(tmp_path)["out"]["written"], report(tmp_path)["out"]["rejected"]) == (10, 1)
