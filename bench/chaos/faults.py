"""Drawing a round's faults, and carrying them out.

Each is set off by a step of some process, at once or a random time later, so that it falls inside
the work however fast the machine is. It counts as having struck only if it met something: a living
process, an open connection, a reply, a write.
"""

import random
import re
import signal
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from bench.chaos.disks import Disk
from bench.chaos.launcher import Forked
from bench.chaos.stage import Stage
from bench.chaos.topologies import Layout
from tests.support.proxy import Proxy

_COMMIT_STEPS = ["begin", "write", "write", "finish", "prepare", "decide", "decided", "commit", "release"]
_STEPS = {
    "job": [*_COMMIT_STEPS, "rename", "diff", "diff saved"],
    "receiver": [*_COMMIT_STEPS, "write", "write", "rename", "prepared"],
}
_LATEST = {"write": 8, "finish": 3}
_SIGNALS = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "SIGSTOP": signal.SIGSTOP}
_KILL_AT_STEP, _FULL_DISK = "kill -9 at a step", "full disk"
_CUT, _SWALLOW, _DELAY = "connections cut", "acks swallowed", "acks delayed"
_NETWORK = [_CUT, _SWALLOW, _DELAY]
_REFUSED_WRITE = re.compile("No space left|disk is full|File too large|disk I/O error")


@dataclass
class Fault:
    kind: str
    target: str
    """A process or a folder. If empty, the process that reaches the step."""
    step: tuple[str, str, int]
    """`job` or `receiver`, a point, and which time in the round that it is reached."""
    delay: float
    seconds: float
    """How long it lasts, or until a daemon is started again."""
    spare: int
    """The bytes that a full disk still takes."""


def draw(rng: random.Random, layout: Layout) -> list[Fault]:
    daemons = list(layout.routes)
    receivers = daemons + ["private"] * any("private" in names for names in layout.writers.values())
    kinds = {kind: ["job", rng.choice(receivers or ["job"])] for kind in _SIGNALS}
    kinds |= {_KILL_AT_STEP: [""], _FULL_DISK: list(layout.writers)}
    kinds |= dict.fromkeys(_NETWORK if daemons else [], daemons)
    faults = []
    for kind in rng.choices([*kinds, "kill -9", _KILL_AT_STEP, _FULL_DISK], k=rng.randint(4, 8)):
        side = rng.choice(["job", "receiver"]) if receivers else "job"
        point, target = rng.choice(_STEPS[side]), rng.choice(kinds[kind])
        if kind in _NETWORK and rng.random() < 0.6:  # A page is taken and not yet acknowledged.
            side, point, target = "receiver", "write", ""
        step = side, point, rng.randint(1, _LATEST.get(point, rng.choice([1, 1, 2])))
        at_once = kind == _KILL_AT_STEP or (kind != "kill -9" and rng.random() < 0.6)
        delay = 0 if at_once else rng.expovariate(100)
        seconds = rng.choice([0.1, 0.5, 1.5, 4.5]) * rng.uniform(0.5, 1)  # about each of the timeouts
        faults.append(Fault(kind, target, step, delay, seconds, rng.choice([0, 0, 4096])))
    return faults


class Gate(Proxy):
    """A proxy that follows a daemon from port to port, and counts the replies that it mistreats."""

    def __init__(self, port: Callable[[], int]) -> None:
        self._port = port
        self.harm: Counter[str] = Counter()
        self.harmed: Counter[str] = Counter()
        super().__init__(None)

    def _mistreats(self, kind: str) -> bool:
        self.harmed[kind] += bool(self.harm[kind])
        return bool(self.harm[kind])

    # The proxy reads the last two once for each reply.
    target_port = property(lambda self: self._port(), lambda *_: None)
    swallow = property(lambda self: self._mistreats(_SWALLOW), lambda *_: None)
    delay = property(lambda self: 0.7 * self._mistreats(_DELAY), lambda *_: None)

    @property
    def busy(self) -> bool:
        return bool(self._sockets)


class Saboteur:
    def __init__(
        self,
        faults: Sequence[Fault],
        stage: Stage,
        gates: Mapping[str, Gate],
        layout: Layout,
        disk_kind: type[Disk],
        in_flight: Callable[[], bool],
    ) -> None:
        self.faults = list(faults)
        self.struck: Counter[str] = Counter()
        self._stage = stage
        self._gates = gates
        self._in_flight = in_flight
        self._reached: Counter[tuple[str, str]] = Counter()
        self._disks = {
            folder: disk_kind(stage.folder / folder, partial(self._pids, names))
            for folder, names in layout.writers.items()
            if any(fault.target == folder for fault in faults)
        }

    def step(self, name: str, pid: int, point: str) -> None:
        if point == "start":
            for disk in self._disks.values():
                disk.admit()
        place = "job" if name == "job" else "receiver", point
        self._reached[place] += 1
        for fault in [fault for fault in self.faults if fault.step == (*place, self._reached[place])]:
            fault.target = fault.target or name
            if fault.kind == _KILL_AT_STEP:
                self._signal(fault, name, pid, signal.SIGKILL)
            elif fault.delay:
                self._stage.later(fault.delay, self._strike, fault)
            else:
                self._strike(fault)

    def close(self) -> None:
        for disk in self._disks.values():
            disk.close()

    def _pids(self, names: Sequence[str]) -> list[int]:
        return [pid for name in names for pid in self._stage.pids(name)]

    def _strike(self, fault: Fault) -> None:
        if not self._in_flight():
            return
        if fault.kind in _SIGNALS:
            for pid in self._stage.pids(fault.target)[-1:]:
                self._signal(fault, fault.target, pid, _SIGNALS[fault.kind])
            return
        self._stage.note("chaos", fault)
        if fault.kind == _FULL_DISK:
            self._fill(fault)
        elif fault.kind == _CUT:
            self.struck[_CUT] += self._gates[fault.target].busy
            self._gates[fault.target].cut()
        else:
            self._mistreat(fault, self._gates[fault.target])

    def _signal(self, fault: Fault, name: str, pid: int, number: int) -> None:
        if not self._stage.signal(name, pid, number):
            return
        self._stage.note("chaos", fault)
        whom = {"job": "job", "private": "private receiver"}.get(name, "daemon")
        self.struck[f"{fault.kind}, {whom}"] += self._in_flight()
        if number == signal.SIGSTOP:
            self._stage.later(fault.seconds, self._stage.signal, name, pid, signal.SIGCONT)
        elif whom == "daemon":
            self._stage.later(fault.seconds, self._revive, name, self._stage.daemons[name])

    def _revive(self, name: str, ended: Forked) -> None:
        if self._stage.daemons[name] is not ended:
            return
        if ended.poll() is None:
            self._stage.later(0.05, self._revive, name, ended)
        else:
            self._stage.start_daemon(name)

    def _mistreat(self, fault: Fault, gate: Gate) -> None:
        def end(before: int) -> None:
            gate.harm[fault.kind] -= 1
            self.struck[fault.kind] += gate.harmed[fault.kind] > before

        self._stage.later(fault.seconds, end, gate.harmed[fault.kind])
        gate.harm[fault.kind] += 1

    def _fill(self, fault: Fault) -> None:
        def end(lines_before: int) -> None:
            disk.free()
            self._stage.note("chaos", f"{fault.target} has room again")
            owner, _, part = fault.target.partition("/")
            place = f"{'job' if owner == 'job' else 'daemon'}'s {'state' if part == 'data' else 'output'}"
            refused = any(map(_REFUSED_WRITE.search, self._stage.log[lines_before:]))
            self.struck[f"{_FULL_DISK}, {place}"] += refused

        disk = self._disks[fault.target]
        self._stage.later(fault.seconds, end, len(self._stage.log))
        disk.fill(fault.spare)
