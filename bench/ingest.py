"""The ingest job: agents' records in, `agent` removed, paths that end in 4 dropped, JSON Lines on disk."""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.compute as pc

from bench import disk, fluent_bit
from bench.checks import Digest, Failed, consume, digest, published
from bench.configs import DROP_AGENT, DROP_FOURS, OURS, files, one_route
from bench.data import as_json_lines, slices
from bench.harness import ON_TMPFS, Bench, Sample, cpu_seconds, daemons, on_tmpfs, peak_memory
from bench.load import BLOCK_ROWS, Block, Mode, Sent, Target, encode, percentiles_ms, send
from bench.results import Ratio, Result, ratios, ratios_on_tmpfs, throughput
from tests.support.peers import Peer
from tests.support.processes import Daemon
from tests.support.servers import free_port

ROWS = 2_000_000
DISK_ALONE = "the disk alone"
ROUTE = one_route(files("jsonl"), DROP_FOURS, DROP_AGENT)
FLUSHING_ROUTE = one_route(files("jsonl"), DROP_FOURS, DROP_AGENT, flush_interval=fluent_bit.FLUSH_SECONDS)

FLUENT_BIT_FILTERS = [
    {"name": "grep", "match": "*", "exclude": "path 4$"},
    {"name": "record_modifier", "match": "*", "remove_key": "agent"},
]

_CPU_TARGET = 3
_FLUENTD_SHARE = 10
_STALL_SECONDS = 20


@dataclass
class Load:
    """Encoded records, and the lines that the job should make of them."""

    blocks: list[Block]
    expected: Digest
    size: int
    any_key_order: bool = False

    def times(self, count: int) -> "Load":
        return Load(
            self.blocks * count, Digest().plus(self.expected, count), self.size * count, self.any_key_order
        )


@dataclass
class Job:
    label: str
    load: Callable[[int], Load]
    rows: int
    connections: int
    target: float
    fluent_bit_filters: list[dict]
    route: dict | None
    """Without one, the daemon runs the `conf`."""
    conf: Callable[..., str] | None = None
    """A fluent.conf for a `port`. With one, Fluentd does the job too."""
    fluent_bit_parsers: Sequence[dict] = ()


def load_of(rows: int, mode: Mode) -> Load:
    load = Load([], Digest(), 0)
    for frame in slices(rows):
        lines = as_json_lines(frame.filter(pc.invert(pc.ends_with(frame["path"], "4"))).drop_columns("agent"))
        load.blocks += encode(frame, mode)
        load.expected = load.expected.plus(digest(lines))
        load.size += len(lines)
    return load


@dataclass
class Receiver:
    port: int
    pid: int
    out: Path

    def take(self, load: Load, connections: int, rate: float | None = None) -> tuple[Sample, Sent]:
        before = cpu_seconds(self.pid)
        try:
            sent = send(Target("127.0.0.1", self.port), load.blocks, connections, rate)
        except OSError as error:
            raise Failed(f"the receiver in {self.out.parent} stopped taking records: {error}") from None
        self._await_size(load.size)
        seconds, cpu = time.perf_counter() - sent.started, cpu_seconds(self.pid) - before
        consume(self.out, load.expected, any_key_order=load.any_key_order)
        return Sample(sent.rows, seconds, cpu, {"receiver": peak_memory(self.pid)}), sent

    def run(self, load: Load, connections: int) -> Sample:
        return self.take(load, connections)[0]

    def _await_size(self, wanted: int) -> None:
        """Counting lines would take CPU from the receiver. If it stalls, the check says what is missing."""
        last, deadline = -1, 0.0
        while (size := sum(path.stat().st_size for path in published(self.out))) < wanted:
            if size > last:
                last, deadline = size, time.monotonic() + _STALL_SECONDS
            elif time.monotonic() > deadline:
                return
            time.sleep(0.01)


def _ingest_job(label: str, mode: Mode, connections: int, target: float) -> Job:
    (route,) = ROUTE["routes"]
    return Job(label, partial(load_of, mode=mode), ROWS, connections, target, FLUENT_BIT_FILTERS, route)


INGEST = _ingest_job("Ingest, acked chunks", "chunks", 2, 4)


def ingest(bench: Bench) -> Result:
    return compare(bench, INGEST)


def messages(bench: Bench, connections: int) -> Result:
    return compare(
        bench, _ingest_job(f"Single messages, {connections} connections", "messages", connections, 2)
    )


def latency(bench: Bench) -> Result:
    load = load_of(bench.scaled(ROWS // 2), "chunks")
    with _receivers(bench, _ingest_job("", "chunks", 2, 0)) as (receivers, _):
        rates = {name: receiver.run(load, 2).rate / 2 for name, receiver in receivers.items()}
        runs = bench.interleave({name: partial(receivers[name].take, load, 2, rates[name]) for name in rates})
    table = [["Receiver", "Million rows/s offered", "Acks", "p50 ms", "p99 ms"]]
    for name, taken in runs.items():
        delays = [delay for _, sent in taken for delay in sent.ack_seconds]
        cells = (f"{value:.1f}" for value in percentiles_ms(delays))
        table.append([name, f"{rates[name] / 1e6:.2f}", f"{len(delays):,}", *cells])
    return Result("Ack latency at half load", table)


def compare(bench: Bench, job: Job) -> Result:
    load = job.load(bench.scaled(job.rows))
    with _receivers(bench, job) as (receivers, peer), ExitStack() as stack:
        runs = {name: partial(receiver.run, load, job.connections) for name, receiver in receivers.items()}
        if load.blocks[0].acked:
            runs[DISK_ALONE] = disk.writing(bench.folder, load.blocks, load.size, job.connections)
        if load.blocks[0].acked and peer and (there := stack.enter_context(on_tmpfs(bench, load.size))):
            again = stack.enter_context(_receivers(there, job, peer[1]))[0]
            runs |= {
                name + ON_TMPFS: partial(each.run, load, job.connections) for name, each in again.items()
            }
        if job.conf and (fluentd := _find_fluentd(bench)):
            command = [fluentd, "--no-supervisor", "-c"]
            receiver = stack.enter_context(_on_conf(command, bench.folder / "Fluentd", job.conf))
            runs["Fluentd"] = partial(
                receiver.run, job.load(bench.scaled(job.rows // _FLUENTD_SHARE)), job.connections
            )
        samples = bench.interleave(runs)
    found = []
    if peer:
        name, layout = peer
        found += ratios(samples, name, {OURS: job.label}, job.target)
        ours, theirs = (
            statistics.median(run.rows / max(run.cpu_seconds, 0.01) for run in samples[each])
            for each in (OURS, name)
        )
        found.append(Ratio(f"{job.label}, for each CPU-second", ours, name, theirs, _CPU_TARGET))
        found += ratios(
            samples, name, {DISK_ALONE: f"{job.label}, {DISK_ALONE}"} if DISK_ALONE in samples else {}
        )
        found += ratios_on_tmpfs(samples, OURS, name, job.label, job.target)
        samples = {f"{name}, {layout}" if each == name else each: samples[each] for each in samples}
    found += ratios(samples, "Fluentd" if "Fluentd" in samples else None, {OURS: job.label})
    return Result(job.label, throughput(samples), found)


@contextmanager
def our_receiver(folder: Path, job: Job) -> Iterator[Receiver]:
    if job.route:
        config = {"routes": [job.route | {"flush_interval": fluent_bit.FLUSH_SECONDS}]}
        with daemons(folder, {OURS: config}) as started:
            yield Receiver(started[OURS].port, started[OURS].process.pid, started[OURS].folder / "out")
    else:
        with _on_conf(Daemon.command, folder / OURS, job.conf) as receiver:
            yield receiver


@contextmanager
def _receivers(
    bench: Bench, job: Job, layout: str | None = None
) -> Iterator[tuple[dict[str, Receiver], tuple[str, str] | None]]:
    """Warmed-up receivers by name, and Fluent Bit's name and layout if it is among them."""
    with ExitStack() as stack:
        receivers = {OURS: stack.enter_context(our_receiver(bench.folder, job))}
        peer = None
        if found := fluent_bit.find(bench):
            program, name = found
            layout = layout or _fastest_layout(bench, program, job)
            receivers[name] = stack.enter_context(_fluent_bit(program, bench.folder / name, layout, job))
            peer = name, layout
        warm_up = job.load(BLOCK_ROWS["chunks"])
        for receiver in receivers.values():
            receiver.run(warm_up, 1)
        yield receivers, peer


def _fastest_layout(bench: Bench, program: str, job: Job) -> str:
    """On the whole load, since a layout that wins a short run may lose once its buffers have grown."""
    load, rates = job.load(bench.scaled(job.rows)), {}
    for layout in fluent_bit.LAYOUTS:
        # An older version does not start with every layout.
        with (
            suppress(Failed, AssertionError),
            _fluent_bit(program, bench.folder / layout, layout, job) as receiver,
        ):
            rates[layout] = receiver.run(load, job.connections).rate
        outcome = f"{rates[layout] / 1e6:.2f} million rows/s" if layout in rates else "failed"
        print(f"  trying Fluent Bit with {layout}: {outcome}", file=sys.stderr)
    if not rates:
        raise Failed("Fluent Bit gave the right output with none of its layouts")
    return max(rates, key=rates.__getitem__)


@contextmanager
def _fluent_bit(program: str, folder: Path, layout: str, job: Job) -> Iterator[Receiver]:
    port = free_port()
    with fluent_bit.start(
        program, folder, port, layout, job.fluent_bit_filters, job.fluent_bit_parsers
    ) as peer:
        peer.await_port(port)
        yield Receiver(port, peer.process.pid, folder / "out")


def _find_fluentd(bench: Bench) -> str | None:
    if program := shutil.which(os.environ.get("FLUENTD") or "fluentd"):
        return os.path.abspath(program)
    bench.missing.append("Fluentd (put fluentd on PATH, or its path in FLUENTD)")
    return None


@contextmanager
def _on_conf(command: Sequence[str], folder: Path, conf: Callable[..., str]) -> Iterator[Receiver]:
    port = free_port()
    folder.mkdir()
    (folder / "fluent.conf").write_text(conf(port=port))
    with Peer([*command, "fluent.conf"], folder) as server:
        server.await_port(port)
        yield Receiver(port, server.process.pid, folder / "out")
