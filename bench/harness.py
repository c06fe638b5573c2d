"""Starting, timing and measuring processes."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import psutil

from bench.checks import Failed
from tests.support.processes import Daemon, environment

CACHE = Path(__file__).parent / ".data"
ON_TMPFS = ", on tmpfs"
_TMPFS = Path("/dev/shm")
T = TypeVar("T")


@dataclass
class Sample:
    """One checked run."""

    rows: int
    seconds: float
    cpu_seconds: float
    memory: dict[str, int]
    """The peak resident bytes of each process."""
    own_cpu_seconds: float = 0
    """Of a timed process, without its servers'."""

    @property
    def rate(self) -> float:
        return self.rows / self.seconds


@dataclass
class Bench:
    folder: Path
    cache: Path = CACHE
    scale: float = 1
    runs: int = 3
    missing: list[str] = field(default_factory=list)
    """The peers that were looked for and not found."""

    def scaled(self, rows: int) -> int:
        return max(1000, round(rows * self.scale))

    def interleave(self, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Run them in turns, so that a slow minute on the machine falls on all alike."""
        results: dict[str, list[T]] = {name: [] for name in contenders}
        for _ in range(self.runs):
            for name, run in contenders.items():
                if self.scale >= 1:
                    os.sync()  # No run pays for writing back the files of the one before.
                results[name].append(run())
        return results


@contextmanager
def on_tmpfs(bench: Bench, output_size: int) -> Iterator[Bench | None]:
    """The same with its files in memory, which shows what the disk costs."""
    if not _TMPFS.is_dir() or shutil.disk_usage(_TMPFS).free < 4 * output_size:
        bench.missing.append(f"room in {_TMPFS}")
        yield None
        return
    with tempfile.TemporaryDirectory(dir=_TMPFS) as folder:
        yield replace(bench, folder=Path(folder))


def median_rate(samples: Sequence[Sample]) -> float:
    return statistics.median(sample.rate for sample in samples)


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def peak_memory(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) << 10


def timed(
    name: str,
    command: Sequence[object],
    folder: Path,
    rows: int,
    servers: Mapping[str, int] | None = None,
    **env: str,
) -> Sample:
    """Time a whole process. `servers` are the ids of running processes that do a part of its work."""
    servers = servers or {}
    before = sum(map(cpu_seconds, servers.values()))
    run = subprocess.run(
        [sys.executable, "-IS", Path(__file__).with_name("timed.py"), *map(str, command)],
        cwd=folder,
        env=environment(**env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if not run.stdout.startswith("0 "):
        raise Failed(f"{name} failed:\n{run.stderr}")
    _, seconds, own, memory = map(float, run.stdout.split())
    cpu = own + sum(map(cpu_seconds, servers.values())) - before
    peaks = {server: peak_memory(pid) for server, pid in servers.items()}
    return Sample(rows, seconds, cpu, {name: int(memory)} | peaks, own)


@contextmanager
def daemons(folder: Path, configs: Mapping[str, dict]) -> Iterator[dict[str, Daemon]]:
    """Each works in the subfolder of its name."""
    started = {name: Daemon(folder / name, config) for name, config in configs.items()}
    try:
        for daemon in started.values():
            daemon.launch()
        yield {name: daemon.ready() for name, daemon in started.items()}
    finally:
        for daemon in started.values():
            daemon.kill()
