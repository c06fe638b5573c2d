"""Keep a daemon under mixed load and reloads, and pass only if it stays flat and loses nothing."""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from bench import manual
from bench.checks import Digest, Failed, consume, digest, published, require, total
from bench.configs import DROP_AGENT, DROP_FOURS, files, job, run_job
from bench.data import SLIM_HEADER, csv_log
from bench.harness import CACHE, cpu_seconds, daemons
from bench.ingest import Load, load_of
from bench.load import TAG, Mode, Target, send
from bench.results import Table, markdown
from tests.support.processes import Daemon, write_config

FULL_MINUTES = 20
# Uneven, so that readings and reloads fall in every phase of the senders, the jobs and the flush.
_READING_SECONDS, _RELOAD_SECONDS, _JOB_SECONDS = 0.37, 9.3, 10
_JOB_ROWS = 100_000
_DRAIN_SECONDS = 30
_MOST_GROWTH = 0.05
_MOST_NEW_DESCRIPTORS = 2


class Reading(NamedTuple):
    memory: int
    descriptors: int


class Agents(NamedTuple):
    """Clients that connect, send their records at a steady rate, hang up, and start again."""

    mode: Mode
    connections: int
    rows: int
    rate: int


AGENTS = {
    "acked chunks": Agents("chunks", 2, 1_000_000, 80_000),
    "single messages": Agents("messages", 50, 300_000, 20_000),
    "reconnecting clients": Agents("chunks", 1, 100, 2000),
}


class Soak:
    def __init__(self, folder: Path, daemon: Daemon) -> None:
        self.readings: list[Reading] = []
        self.rounds: Counter[str] = Counter()
        self.reloads = 0
        self.written = Digest()
        self._folder, self._daemon = folder, daemon
        self._log = csv_log(CACHE, _JOB_ROWS)
        self._loads = {name: load_of(agents.rows, agents.mode) for name, agents in AGENTS.items()}
        self._generations_seen: set[int] = set()
        self._stop = threading.Event()

    @property
    def expected(self) -> Digest:
        return total(Digest().plus(load.expected, self.rounds[name]) for name, load in self._loads.items())

    def run(self, seconds: float) -> None:
        work = {name: partial(self._send, AGENTS[name], load) for name, load in self._loads.items()}
        work["jobs"] = self._job
        with ThreadPoolExecutor(len(work)) as pool:
            senders = [pool.submit(self._repeat, name, step) for name, step in work.items()]
            try:
                self._watch(seconds)
            finally:
                self._stop.set()
                if (code := self._daemon.process.poll()) is not None:
                    raise Failed(f"the daemon exited with {code}")
        for sender in senders:
            sender.result()
        self._drain()

    def _repeat(self, name: str, step: Callable[[], None]) -> None:
        try:
            while not self._stop.is_set():
                step()
                self.rounds[name] += 1
        except OSError as error:
            raise Failed(f"{name}: {error}") from None
        finally:
            self._stop.set()

    def _send(self, agents: Agents, load: Load) -> None:
        sent = send(Target("127.0.0.1", self._daemon.port), load.blocks, agents.connections, agents.rate)
        self._stop.wait(sent.rows / agents.rate - sent.seconds)

    def _job(self) -> None:
        config = job(self._log, {"type": "null"}, {"daemon": self._daemon.port})
        sample = run_job(self._folder, config, self._log.rows)
        consume(self._daemon.folder / "jobs", self._log.slim, SLIM_HEADER)
        self._stop.wait(_JOB_SECONDS - sample.seconds)

    def _watch(self, seconds: float) -> None:
        process, started = psutil.Process(self._daemon.process.pid), time.monotonic()
        while not self._stop.wait(_READING_SECONDS) and (elapsed := time.monotonic() - started) < seconds:
            self.readings.append(Reading(process.memory_info().rss, process.num_fds()))
            self._collect()
            if (self.reloads + 1) * _RELOAD_SECONDS < elapsed < seconds - _RELOAD_SECONDS / 2:
                self.reloads += 1
                write_config(self._daemon.config_path, self._daemon.config | routes(self.reloads))
                process.send_signal(signal.SIGHUP)

    def _collect(self) -> None:
        for path in published(self._daemon.folder / "agents"):
            self._generations_seen.add(int(path.name.partition("_")[0]))
            self.written = self.written.plus(digest(path))
            path.unlink()

    def _drain(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self.written.lines < self.expected.lines and time.monotonic() < deadline:
            time.sleep(0.2)
            self._collect()

    def finish(self) -> None:
        """Stop the daemon, so that a late repeat would show, and check all that it wrote."""
        if code := self._daemon.stop():
            raise Failed(f"the daemon exited with {code}")
        self._collect()
        require(self.written, self.expected, "the agents' output")
        if ignored := set(range(self.reloads + 1)) - self._generations_seen:
            raise Failed(f"{len(ignored)} of {self.reloads} reloads had no effect")


def routes(generation: int) -> dict:
    """Each generation of the config names its files differently, which shows that a reload took effect."""
    agents = files("jsonl") | {"path_prefix": f"agents/{generation}_"}
    return {
        "routes": [
            {"name": "agents", "match": TAG, "filters": [DROP_FOURS, DROP_AGENT], "out": agents},
            {"name": "jobs", "match": "access.job", "filters": [DROP_AGENT], "out": files("csv", "jobs")},
        ]
    }


def by_quarter(readings: Sequence[Reading]) -> list[Reading]:
    """Each quarter's median memory, and the floor above which batches' and jobs' descriptors come and go."""
    size, levels = len(readings) // 4, []
    for index in range(4):
        memory, descriptors = zip(*readings[index * size : (index + 1) * size], strict=True)
        levels.append(Reading(statistics.median_low(memory), sorted(descriptors)[size // 10]))
    return levels


def growth(readings: Sequence[Reading]) -> list[str]:
    """What is not flat. The first quarter is the warm-up."""
    _, warm, _, last = by_quarter(readings)
    faults = []
    if last.memory > warm.memory * (1 + _MOST_GROWTH):
        faults.append(f"memory grew from {warm.memory >> 20} to {last.memory >> 20} MiB")
    if last.descriptors > warm.descriptors + _MOST_NEW_DESCRIPTORS:
        faults.append(f"file descriptors grew from {warm.descriptors} to {last.descriptors}")
    return faults


def _tables(soak: Soak, cores: float) -> list[Table]:
    quarters = by_quarter(soak.readings)
    levels = [
        ["The daemon", "Quarter 1 (warm-up)", "Quarter 2", "Quarter 3", "Quarter 4"],
        ["Resident MiB, median", *(str(each.memory >> 20) for each in quarters)],
        ["File descriptors, 10th percentile", *(str(each.descriptors) for each in quarters)],
    ]
    counts = {f"Records from {name}": soak.rounds[name] * agents.rows for name, agents in AGENTS.items()}
    counts |= {
        "Of those, records that pass the filter": soak.expected.lines,
        "Records written": soak.written.lines,
        "Connections from agents": sum(soak.rounds[name] * each.connections for name, each in AGENTS.items()),
        f"Jobs of {_JOB_ROWS:,} rows, each checked": soak.rounds["jobs"],
        "Reloads": soak.reloads,
        "Peak resident MiB": max(each.memory for each in soak.readings) >> 20,
        "The daemon's CPU, in per cent of a core": round(100 * cores),
    }
    return [levels, [["Over the run", "Count"], *([name, f"{count:,}"] for name, count in counts.items())]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=FULL_MINUTES, help="from %(default)s on, it updates the docs"
    )
    minutes = parser.parse_args().minutes
    if minutes < 0.5:
        parser.error("--minutes must be 0.5 or more")
    CACHE.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=CACHE))
    print(f"soak: running in {folder}", file=sys.stderr)
    try:
        with daemons(folder, {"daemon": routes(0)}) as started:
            soak, began = Soak(folder, started["daemon"]), time.monotonic()
            soak.run(60 * minutes)
            cores = cpu_seconds(started["daemon"].process.pid) / (time.monotonic() - began)
            soak.finish()
    except Failed as error:
        print(f"Failed: {error}", file=sys.stderr)
        return 1
    faults = growth(soak.readings)
    verdict = f"Failed: {'; '.join(faults)}." if faults else "Passed."
    origin = (
        f"`python -m bench.soak --minutes {minutes:g}`, {date.today()}, on {manual.hardware()}. {verdict}"
    )
    report = "\n\n".join([origin, *map(markdown, _tables(soak, cores))])
    print(report)
    if minutes >= FULL_MINUTES:
        manual.fill_block("soak", report)
    if faults:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
