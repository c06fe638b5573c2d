"""The bulk job: one CSV file to local CSV, to a daemon that drops a column and to one that keeps errors."""

import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path

from bench.checks import consume
from bench.configs import DROP_AGENT, ONLY_ERRORS, OURS, files, job, one_route, run_job
from bench.data import HEADER, SLIM_HEADER, CsvLog, csv_log
from bench.harness import ON_TMPFS, Bench, Sample, daemons, on_tmpfs, timed
from bench.results import Result, ratios, ratios_on_tmpfs, throughput
from tests.support.processes import Daemon
from tests.support.proxy import Proxy

ROWS = 3_000_000
SLIM = one_route(files("csv"), DROP_AGENT)
ERRORS = one_route(files("jsonl"), ONLY_ERRORS)
_WARM_UP_ROWS = 20_000


def bulk(bench: Bench) -> Result:
    log = csv_log(bench.cache, bench.scaled(ROWS))
    peer, contenders = find_duckdb(bench), dict[str, Callable[[], Sample]]()
    with ExitStack() as stack:
        places = {"": bench, ON_TMPFS: stack.enter_context(on_tmpfs(bench, log.path.stat().st_size))}
        for where, place in places.items():
            if place:
                contenders[OURS + where] = partial(stack.enter_context(_bulk_job(place)), log)
            if place and peer:
                contenders[peer + where] = partial(run_duckdb, place.folder / "duckdb", log)
        samples = bench.interleave(contenders)
    found = ratios(samples, peer, {OURS: "Bulk job"}, 2) + ratios_on_tmpfs(samples, OURS, peer, "Bulk job", 2)
    return Result("Bulk job", throughput(samples), found)


def tenfold(bench: Bench) -> Result:
    rows, usual, large = bench.scaled(ROWS), "the usual input", "ten times the input"
    # Each size has its own daemons, so that their peaks are apart.
    with _bulk_job(bench, "usual") as first, _bulk_job(bench, "large") as second:
        samples = bench.interleave(
            {
                usual: partial(first, csv_log(bench.cache, rows)),
                large: partial(second, csv_log(bench.cache, 10 * rows)),
            }
        )
    labels = {large: f"Bulk job, {large}"}
    return Result("Ten times the input", throughput(samples), ratios(samples, usual, labels))


def irregular(bench: Bench) -> Result:
    variants = {"the plain file": "plain", "one bad row in 10,000": "bad-rows", "a quoted column": "quoted"}
    logs = {name: csv_log(bench.cache, bench.scaled(ROWS), variant) for name, variant in variants.items()}
    with _bulk_job(bench) as run:
        samples = bench.interleave({name: partial(run, log) for name, log in logs.items()})
    plain, *others = variants
    labels = {name: f"Bulk job, {name}" for name in others}
    return Result("Bad rows and quotes", throughput(samples), ratios(samples, plain, labels, 0.5))


def round_trip(bench: Bench) -> Result:
    log, near, far = csv_log(bench.cache, bench.scaled(ROWS)), "a proxy with no delay", "a 50 ms round trip"
    # A small and a large job tell the calls' fixed cost from what the delay costs each row.
    logs = {
        "": log,
        ", a small job": _warm_up_log(bench),
        ", ten times the input": csv_log(bench.cache, 10 * log.rows),
    }
    delays = {near: 0.0, far: 0.05}
    with _bulk_job(bench) as run:
        samples = bench.interleave(
            {link + size: partial(run, logs[size], delays[link]) for size in logs for link in delays}
        )
    found = [
        ratio
        for size in logs
        for ratio in ratios(samples, near + size, {far + size: f"Bulk job, {far}{size}"})
    ]
    return Result("A slow link", throughput(samples), found)


def fan_out(bench: Bench) -> Result:
    log = csv_log(bench.cache, bench.scaled(ROWS))
    counts = {"1 daemon": 1, "2 daemons": 2, "4 daemons": 4, "8 daemons": 8}
    with daemons(bench.folder, {f"daemon{n}": SLIM for n in range(8)}) as started:

        def run(log: CsvLog, count: int) -> Sample:
            chosen = dict(list(started.items())[:count])
            config = job(log, {"type": "null"}, {name: daemon.port for name, daemon in chosen.items()})
            sample = run_job(bench.folder, config, log.rows, _pids(chosen))
            for daemon in chosen.values():
                consume(daemon.folder / "out", log.slim, SLIM_HEADER)
            sample.memory = {"job": sample.memory.pop("job"), "largest daemon": max(sample.memory.values())}
            return sample

        run(_warm_up_log(bench), 8)
        samples = bench.interleave({name: partial(run, log, count) for name, count in counts.items()})
    one, *others = counts
    labels = {name: f"Fan-out to {name}" for name in others}
    own = (f"{statistics.median(run.own_cpu_seconds for run in runs):.2f}" for runs in samples.values())
    table = [[*row, cell] for row, cell in zip(throughput(samples), ["The job's CPU s", *own], strict=True)]
    return Result("Fan-out", table, ratios(samples, one, labels))


@contextmanager
def _bulk_job(bench: Bench, subfolder: str = "") -> Iterator[Callable[..., Sample]]:
    """Start the two daemons, and give a function that runs the job and checks it."""
    folder = bench.folder / subfolder
    with daemons(folder, {"slim": SLIM, "errors": ERRORS}) as started:

        def run(log: CsvLog, delay: float | None = None) -> Sample:
            ports = {name: daemon.port for name, daemon in started.items()}
            with ExitStack() as stack:
                if delay is not None:
                    ports = {name: stack.enter_context(Proxy(to, delay)).port for name, to in ports.items()}
                sample = run_job(folder, job(log, files("csv"), ports), log.rows, _pids(started))
            _check(log, folder / "out", folder / "slim/out", folder / "errors/out")
            return sample

        run(_warm_up_log(bench))
        yield run


def _warm_up_log(bench: Bench) -> CsvLog:
    """A daemon imports its plugins' libraries in its first job, which a running one has behind it."""
    return csv_log(bench.cache, min(_WARM_UP_ROWS, bench.scaled(ROWS)))


def find_duckdb(bench: Bench) -> str | None:
    """Its name with its version."""
    try:
        return f"DuckDB {metadata.version('duckdb')}"
    except metadata.PackageNotFoundError:
        bench.missing.append("DuckDB (pip install duckdb)")
        return None


def run_duckdb(folder: Path, log: CsvLog) -> Sample:
    outputs = [folder / name for name in ("whole", "slim", "errors")]
    for output in outputs:
        output.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", Path(__file__).with_name("duckdb_job.py"), log.path]
    sample = timed("DuckDB", command, folder, log.rows)
    _check(log, *outputs)
    return sample


def _check(log: CsvLog, whole: Path, slim: Path, errors: Path) -> None:
    consume(whole, log.whole, HEADER)
    consume(slim, log.slim, SLIM_HEADER)
    consume(errors, log.errors)


def _pids(started: Mapping[str, Daemon]) -> dict[str, int]:
    return {name: daemon.process.pid for name, daemon in started.items()}
