"""How the daemon would bear more: its memory at ten times the input, and what more cores cannot share."""

import json
import shutil
import signal
import statistics
import subprocess
import time
from pathlib import Path

import psutil

from bench import kubernetes
from bench.harness import Bench
from bench.ingest import INGEST, Load, Receiver, our_receiver
from bench.results import Result

_CORES = (8, 16)
_SAMPLES_A_SECOND = 200
_ATTACH_SECONDS = 0.5
_POOLS = ("reading", "catching up", "preparing")


def headroom(bench: Bench) -> Result:
    if not (spy := shutil.which("py-spy")):
        bench.missing.append("py-spy (pip install py-spy)")
    table = [["Job", "Peak MiB at ten times the input"]]
    if spy:
        table[0] += ["GIL held, of the time", "GIL held, of the CPU", "Busiest single thread, of the CPU"]
        table[0] += ["Million rows/s", *(f"Predicted for {count} cores" for count in _CORES)]
    for job in (INGEST, kubernetes.filtering_job(), kubernetes.parsing_job()):
        load, folder = job.load(bench.scaled(job.rows)), bench.folder / job.label
        folder.mkdir()
        with our_receiver(folder, job) as receiver:
            row = [job.label, str(receiver.run(load.times(10), job.connections).memory["receiver"] >> 20)]
            if spy:
                runs = [_profile(spy, receiver, load, job.connections) for _ in range(bench.runs)]
                row += _cells(*map(statistics.median, zip(*runs, strict=True)))
        table.append(row)
    return Result("Headroom", table)


def _cells(wall: float, cpu: float, gil: float, thread: float) -> list[str]:
    """Each is in seconds for a million rows."""
    rates = [1 / wall, *(1 / max(cpu / count, gil, thread) for count in _CORES)]
    return [
        *(f"{share:.0%}" for share in (gil / wall, gil / cpu, thread / cpu)),
        *(f"{rate:.2f}" for rate in rates),
    ]


def _profile(spy: str, receiver: Receiver, load: Load, connections: int) -> list[float]:
    path, target = receiver.out.with_name("gil.txt"), ["--nonblocking", "--pid", str(receiver.pid)]
    command = [
        spy,
        "record",
        "--gil",
        "--format=raw",
        f"--rate={_SAMPLES_A_SECOND}",
        f"--output={path}",
        *target,
    ]
    before = _thread_seconds(receiver.pid)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as recording:
        try:
            time.sleep(_ATTACH_SECONDS)
            sample = receiver.run(load, connections)
        finally:
            recording.send_signal(signal.SIGINT)
    after = _thread_seconds(receiver.pid)
    threads = json.loads(subprocess.check_output([spy, "dump", "--json", *target]))
    pooled = {each["os_thread_id"] for each in threads if (each["thread_name"] or "").startswith(_POOLS)}
    thread = max(after[id] - before.get(id, 0) for id in after.keys() - pooled)
    seconds = sample.seconds, max(sample.cpu_seconds, 0.01), _samples(path) / _SAMPLES_A_SECOND, thread
    return [each / sample.rows * 1e6 for each in seconds]


def _thread_seconds(pid: int) -> dict[int, float]:
    return {each.id: each.user_time + each.system_time for each in psutil.Process(pid).threads()}


def _samples(path: Path) -> int:
    return sum(int(line.rpartition(" ")[2]) for line in path.read_text().splitlines())
