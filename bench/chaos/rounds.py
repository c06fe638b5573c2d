"""One round: a seed's job is run under its faults until it exits 0, and its rows are counted."""

import json
import random
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from bench.chaos import Json, destinations, faults
from bench.chaos.disks import Disk
from bench.chaos.launcher import Forked, Launcher
from bench.chaos.stage import Stage, Stuck
from bench.chaos.topologies import SHARED_KEY, TOPOLOGIES, Layout
from tests.support import jobs
from tests.support.processes import write_config

FLAGS = {"-r": "data/resume.json", "-c": "data/diff.yml", "--run-id": "tonight"}
_ROWS_A_FILE = 400
_MOST_RUNS = 40


@dataclass
class Verdict:
    seed: int
    shape: str
    lost: int = 0
    repeated: int = 0
    early: int = 0
    """Rows seen before their run had decided."""
    problems: list[str] = field(default_factory=list)
    struck: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    log: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.lost or self.repeated or self.early or self.problems)


class Round:
    def __init__(self, seed: int, launcher: Launcher, folder: Path, disk_kind: type[Disk]) -> None:
        rng = self._rng = random.Random(seed)
        self._folder = folder / str(seed)
        self._job_folder = self._folder / "job"
        self._job_folder.mkdir(parents=True)
        self._stage = Stage(launcher, self._folder, self._step)
        self._gates: dict[str, faults.Gate] = {}
        self._layout = Layout(rng, self._folder, self._gate, writers={"job/data": ["job", "private"]})
        topology = TOPOLOGIES[seed % len(TOPOLOGIES)]
        topology(self._layout)
        self._flags = [flag for flag in FLAGS if rng.random() < 0.4]
        self._arguments = ["job.yml", *(word for flag in self._flags for word in (flag, FLAGS[flag]))]
        self._verdict = Verdict(seed, " ".join([topology.__name__, *self._flags]), log=self._stage.log)
        self._saboteur = faults.Saboteur(
            faults.draw(rng, self._layout), self._stage, self._gates, self._layout, disk_kind, self._in_flight
        )
        self._job: Forked | None = None
        self._expected: list[int] = []
        self._undecided: set[int] = set()
        self._skipped: set[int] = set()

    def play(self) -> Verdict:
        try:
            self._configure()
            self._await_daemons()
            self._load()
            if "-c" in self._flags and "--run-id" not in self._flags:
                if self._decision():  # A full disk kept the run from forgetting itself.
                    self._await_daemons()
                    self._load()
                self._add_files(2)
            if self._knows_its_place:
                self._load()
            self._settle()
        except Stuck as error:
            self._verdict.problems.append(str(error))
        finally:
            self._stage.close()
            for gate in self._gates.values():
                gate.close()
        self._count()
        self._saboteur.close()
        shutil.rmtree(self._folder)
        return self._verdict

    @property
    def _knows_its_place(self) -> bool:
        """Whether the command may be repeated after it has succeeded."""
        return "-c" in self._flags or "--run-id" in self._flags

    def _gate(self, name: str) -> faults.Gate:
        self._gates[name] = faults.Gate(lambda: self._stage.port(name))
        return self._gates[name]

    def _configure(self) -> None:
        layout = self._layout
        for name, out in layout.routes.items():
            (self._folder / name).mkdir(exist_ok=True)
            config = {"listen": {"port": 0}, "data_dir": "data", "transaction_timeout": 3}
            config |= {"security": {"shared_key": SHARED_KEY}, **jobs.route(out)}
            write_config(self._folder / name / "receiver.yml", config)
        (self._job_folder / "data").mkdir(exist_ok=True)
        source, threads = self._add_files(self._rng.randint(3, 4)), self._rng.randint(1, 3)
        jobs.job(
            self._job_folder,
            layout.out,
            *layout.filters,
            source=source,
            max_threads=threads,
            state_dir="data",
        )

    def _add_files(self, count: int) -> Json:
        first = len(self._expected)
        added = range(first, first + count * _ROWS_A_FILE)
        self._expected += added
        self._undecided |= set(added)
        files = {f"{start:06}": range(start, start + _ROWS_A_FILE) for start in added[::_ROWS_A_FILE]}
        return jobs.csv_source(self._job_folder, **files)

    def _await_daemons(self) -> None:
        """Like a supervisor, it also starts one again that could not start, as on a full disk."""
        stage = self._stage

        def all_listen() -> bool:
            for name in self._layout.routes:
                if name not in stage.daemons or stage.daemons[name].poll() is not None:
                    stage.ports.pop(name, None)
                    stage.start_daemon(name)
            return stage.ports.keys() == self._layout.routes.keys()

        stage.until(lambda: stage.calm and all_listen(), "the daemons to listen")

    def _run(self, *arguments: str) -> int:
        job = self._job = self._stage.start_job(*arguments)
        self._stage.until(lambda: job.poll() is not None, "the job to end")
        self._stage.note("chaos", f"exit code {job.returncode}")
        # A job's own files are overwritten by its next load, which would hide a repeat.
        for path in list(self._job_folder.glob("*/part_*")):
            path.rename(path.with_name(f"taken_{self._verdict.counts['runs']}_{path.name}"))
        return job.wait()

    def _load(self) -> None:
        for _ in range(_MOST_RUNS):
            code = self._run("run", *self._arguments)
            self._verdict.counts["runs"] += 1
            if code == 0:
                return
            if code > 0 and code not in (1, 3):
                raise Stuck(f"the job exited with {code}")
            self._look_for_early_rows()
            if code < 0 and not (self._undecided or self._knows_its_place or self._decision()):
                # Nothing tells this from a run that exited 0, after which the same command loads again.
                self._verdict.counts["runs killed between their last act and their exit"] += 1
                return
            if code > 0 and self._rng.random() < 0.5:  # Otherwise the next run meets the same trouble.
                self._await_daemons()
        raise Stuck(f"the job did not exit 0 in {_MOST_RUNS} runs")

    def _records(self) -> list[Path]:
        return list(self._job_folder.glob("data/jobs/*/[!.]*.commit"))

    def _decision(self) -> Json | None:
        """The record of a run that has decided and is not yet forgotten."""
        records = (json.loads(path.read_bytes()) for path in self._records())
        return next(
            (each for each in records if each["phase"] == "decided" and not each["note"].get("ended")), None
        )

    def _in_flight(self) -> bool:
        return self._job is not None and self._job.poll() is None and bool(self._records())

    def _step(self, name: str, pid: int, point: str) -> None:
        self._stage.note(name, f"at {point}")
        self._verdict.counts["pages that came again and were dropped"] += point == "repeat"
        if name == "job" and point in ("decide", "decided"):
            self._look_for_early_rows()
        self._saboteur.step(name, pid, point)

    def _look_for_early_rows(self) -> None:
        """Only while the job stands still, or is dead."""
        if decision := self._decision():
            if decision["skipped"]:
                self._skipped |= self._undecided
            self._undecided.clear()
        if self._undecided:
            self._verdict.counts["looks for early rows"] += 1
            for folder in self._outputs:
                seen = destinations.visible_ids(folder, disturb=False)
                self._verdict.early += len(self._undecided.intersection(seen))

    @property
    def _outputs(self) -> list[Path]:
        return [self._folder / folder for whole in self._layout.wholes for folder in whole]

    def _settle(self) -> None:
        """Bring every daemon back and let it end what it holds, so that late repeats would show."""
        self._saboteur.faults.clear()
        self._await_daemons()
        place = ["-c", FLAGS["-c"]] if "-c" in self._flags else []
        for _ in range(3):
            if self._records():
                self._run("cleanup", "job.yml", *place)
        looked = 0.0

        def settled() -> bool:
            nonlocal looked
            if time.monotonic() < looked + 0.2:
                return False
            looked = time.monotonic()
            return not any(self._folder.glob("?/data/transactions/[!.]*.commit"))

        self._stage.until(settled, "the daemons to end their transactions", 60)

    def _count(self) -> None:
        verdict = self._verdict
        for whole in self._layout.wholes:
            found = [id for folder in whole for id in destinations.visible_ids(self._folder / folder)]
            expected = set(self._expected) - (self._skipped if whole == self._layout.optional else set())
            lost, repeated = destinations.lost_and_repeated(expected, found)
            verdict.lost += lost
            verdict.repeated += repeated
            verdict.counts["rows expected"] += len(expected)
        verdict.counts["rounds that skipped a copy"] += bool(self._skipped)
        left = [table for folder in self._outputs for table in destinations.staging_tables(folder)]
        if left := left + jobs.leftovers(self._folder):
            verdict.problems.append(f"left behind: {', '.join(map(str, left))}")
        if any("Traceback" in line for line in verdict.log):
            verdict.problems.append("a process printed a traceback")
        verdict.struck = +self._saboteur.struck
