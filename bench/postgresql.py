"""The bulk job's file into PostgreSQL, by the `insert` mode and by psql."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from bench.bulk import ROWS
from bench.checks import consume
from bench.configs import OURS, job, run_job
from bench.data import csv_log
from bench.harness import Bench, Sample, timed
from bench.results import Result, ratios, throughput
from tests.support.servers import NotInstalled, find_program, postgresql_server

PEER = "psql \\copy"
_TABLE = """
CREATE TABLE log (
    id bigint, timestamp timestamptz, host text, "user" text, method text, path text,
    status bigint, bytes bigint, latency float8, agent text)
"""
_EXPORT = """
\\copy (SELECT id, timestamp::timestamp, host, "user", method, path, status, bytes, latency, agent FROM log)
TO 'out/log.csv' CSV
"""


def postgresql(bench: Bench) -> Result | None:
    with ExitStack() as stack:
        try:
            program, server = find_program("psql"), stack.enter_context(postgresql_server())
        except NotInstalled as error:
            bench.missing.append(f"PostgreSQL ({error})")
            return None
        log = csv_log(bench.cache, bench.scaled(ROWS))
        database = stack.enter_context(server.connect())
        login = {key: getattr(server, key) for key in ("host", "port", "user", "password")}
        (bench.folder / "out").mkdir()
        (bench.folder / "log.csv").symlink_to(log.path)

        def psql(statement: str) -> Sample:
            env = {f"PG{key.upper()}": str(value) for key, value in login.items()}
            command = [program, "--no-psqlrc", "--dbname=postgres", "--command", " ".join(statement.split())]
            return timed("psql", command, bench.folder, log.rows, PGTZ="UTC", **env)

        def run(load: Callable[[], Sample]) -> Sample:
            database.execute(_TABLE)
            database.execute("CHECKPOINT")
            sample = load()
            psql(_EXPORT)
            consume(bench.folder / "out", log.whole)
            database.execute("DROP TABLE log")
            return sample

        out = {"type": "postgresql", "database": "postgres", "table": "log", "mode": "insert"} | login
        contenders = {
            OURS: partial(run, partial(run_job, bench.folder, job(log, out), log.rows)),
            PEER: partial(run, partial(psql, "\\copy log FROM 'log.csv' CSV HEADER")),
        }
        contenders[PEER]()  # Or whoever is first pays for making the server's WAL files.
        samples = bench.interleave(contenders)
        title = f"CSV into PostgreSQL {database.info.server_version // 10000}"
    return Result(title, throughput(samples), ratios(samples, PEER, {OURS: "CSV into PostgreSQL"}, 0.85))
