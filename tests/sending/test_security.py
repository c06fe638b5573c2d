"""The forward output's handshake and TLS, against a daemon."""

import pyarrow as pa
import pytest

from forwarder.contract import Transaction
from forwarder.errors import ForwarderError
from forwarder.registry import load_plugin
from tests.support.certificates import make_certificates
from tests.support.jobs import ALL, csv_source, forward, ids, job, route


def test_a_job_reaches_a_guarded_daemon_and_each_mistake_is_named(tmp_path, forwarder, daemon):
    files = make_certificates(tmp_path)
    listen = [
        {"port": 0, "tls": {"cert_file": files.cert, "key_file": files.key, "client_ca_file": files.ca}}
    ]
    listen.append({"path": "socket"})
    security = {"shared_key": "the-key", "users": [{"username": "loader", "password": "the-password"}]}
    receiver = daemon(route() | {"listen": listen, "security": security})
    tls = {"ca_file": files.ca, "cert_file": files.client_cert, "key_file": files.client_key}
    login = {"shared_key": "the-key", "username": "loader", "password": "the-password"}
    right = forward(receiver, tls=tls, **login)

    mistakes = {
        "shared_key mismatch": {"shared_key": "wrong-key"},
        "username/password mismatch": {"password": "wrong-password"},
        "asks for a shared key": {"shared_key": None, "username": "", "password": None},
        "TLS failed: .*certificate": {"tls": True},
        "TLS failed|closed the connection|reset": {"tls": {"ca_file": files.ca}, "retry_timeout": 0},
    }
    for cause, change in mistakes.items():
        with pytest.raises(ForwarderError, match=f"127.0.0.1:{receiver.port}: .*({cause})") as raised:
            load_plugin("output", right | change).begin(Transaction("t", pa.schema([]), 0))
        assert "wrong-" not in str(raised.value)

    by_socket = forward({"path": "daemon0/socket"}, **login)
    source = csv_source(tmp_path, a=ALL)
    job(tmp_path, {"type": "multi", "outputs": [right | {"compress": "gzip"}, by_socket]}, source=source)
    result = forwarder("run", "job.yml", "-l", "debug")
    assert result.returncode == 0, result.stderr
    assert ids(receiver.folder / "out") == sorted(2 * ALL)
    assert "the-key" not in result.stderr + receiver.log()
