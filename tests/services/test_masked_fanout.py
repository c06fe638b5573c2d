"""The example in configs/masked-fanout, with real commands and servers."""

import io
import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq

from tests.support import ROOT
from tests.support.servers import free_port
from tests.support.services import server_process

EXAMPLE = ROOT / "configs" / "masked-fanout"
COMMANDS = Path(sys.executable).parent


def test_each_run_moves_the_changed_rows_masked_to_all_three(
    postgresql, mysql, redis_db, s3_bucket, tmp_path
):
    source, warehouse, port = postgresql.config(), mysql.config(), free_port()
    variables = {
        **{f"PG{name.upper()}": source[name] for name in ("port", "user", "password", "database", "schema")},
        **{f"MYSQL_{name.upper()}": warehouse[name] for name in ("port", "user", "password", "database")},
        **{f"REDIS_{name.upper()}": redis_db.config[name] for name in ("port", "password", "db")},
        **{f"S3_{name.upper()}": s3_bucket.options[name] for name in ("endpoint", "bucket")},
        **{f"AWS_{name.upper()}": s3_bucket.options[name] for name in ("access_key_id", "secret_access_key")},
        "PGHOST": "127.0.0.1",
        "MYSQL_HOST": "127.0.0.1",
        "REDIS_HOST": "127.0.0.1",
        "RECEIVER_PORT": port,
        "RECEIVER_KEY": "daemon-secret",
    }
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}

    def run():
        command = [COMMANDS / "forwarder", "run", EXAMPLE / "job.yml.liquid", "-c", "diff.yml"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    postgresql.sql(
        """CREATE TABLE customers (id bigint PRIMARY KEY, name text, email text, phone text,
                                   balance numeric(20, 2), updated_at timestamptz)""",
        """INSERT INTO customers VALUES (1, 'Ann', 'ann@example.com', '555-0101', 10.10, '2024-01-01Z'),
                                        (2, 'Bob', 'robert@example.com', NULL, 0.00, '2024-01-02Z')""",
    )
    daemon = [COMMANDS / "forward-receiver", EXAMPLE / "receiver.yml.liquid"]
    with server_process(daemon, port, tmp_path, env=environment):
        said = run()
        postgresql.sql(
            "UPDATE customers SET balance = 123456789012345678.91, updated_at = now() WHERE id = 1"
        )
        said += run()

    balance = Decimal("123456789012345678.91")
    assert mysql.sql("SELECT id, email, phone, balance FROM customers ORDER BY id") == [
        (1, "***@example.com", "********", balance),
        (2, "******@example.com", None, 0),
    ]
    files = [pq.read_table(io.BytesIO(body)).to_pydict() for body in s3_bucket.objects().values()]
    assert [file["email"] for file in files] == [
        ["***@example.com", "******@example.com"],
        ["***@example.com"],
    ]
    assert s3_bucket.uploads() == []
    cached = json.loads(redis_db.client.get("customer:1"), parse_float=Decimal)
    assert (cached["email"], cached["balance"]) == ("***@example.com", balance)
    assert 86000 < redis_db.client.ttl("customer:2") <= 86400

    kept = said.encode() + b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in ("s3cret", "redis-secret", "dummy-secret", "daemon-secret", "ann@"):
        assert secret.encode() not in kept
