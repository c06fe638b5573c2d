"""The sections of job and receiver configs that the benchmarks share."""

from collections.abc import Mapping
from pathlib import Path

from bench.data import COLUMNS, TIME_FORMAT, CsvLog
from bench.harness import Sample, timed
from tests.support.processes import Forwarder, write_config

OURS = "forward-fanout"
DROP_AGENT = {"type": "remove_columns", "remove": ["agent"]}
ONLY_ERRORS = {"type": "row", "where": "status = 500"}
DROP_FOURS = {"type": "row", "where": "NOT path END_WITH '4'"}


def files(format: str, folder: str = "out") -> dict:
    formatter = {"type": format, "default_timestamp_format": TIME_FORMAT, "newline": "LF"}
    return {"type": "file", "path_prefix": f"{folder}/log_", "file_ext": format, "formatter": formatter}


def one_route(out: dict, *filters: dict, **options: object) -> dict:
    return {"routes": [{"match": "access.**", "filters": list(filters), "out": out} | options]}


def forward(port: int) -> dict:
    return {"type": "forward", "tag": "access.job", "servers": [{"host": "127.0.0.1", "port": port}]}


def job(log: CsvLog, out: dict, copies: Mapping[str, int] | None = None) -> dict:
    """`copies` are the ports of daemons, by name."""
    parser = {
        "type": "csv",
        "skip_header_lines": 1,
        "default_timestamp_format": TIME_FORMAT,
        "columns": [{"name": name, "type": type} for name, type in COLUMNS.items()],
    }
    copy = [{"name": name, "out": forward(port)} for name, port in (copies or {}).items()]
    return {
        "in": {"type": "file", "path_prefix": str(log.path), "parser": parser},
        "filters": [{"type": "copy", "copy": copy}] if copy else [],
        "out": out,
    }


def run_job(
    folder: Path, config: dict, rows: int, servers: Mapping[str, int] | None = None, **env: str
) -> Sample:
    write_config(folder / "job.yml", config)
    return timed("job", [*Forwarder.command, "run", "job.yml"], folder, rows, servers, **env)
