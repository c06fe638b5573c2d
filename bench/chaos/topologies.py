"""The shapes of job and daemons that a round may have."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.chaos import Json
from bench.chaos.destinations import table
from tests.support.jobs import copies, files, forward, multi
from tests.support.proxy import Proxy

SHARED_KEY = "chaos"


@dataclass
class Layout:
    """Filled in by a topology. Folders are relative to the round's."""

    rng: random.Random
    root: Path
    proxy: Callable[[str], Proxy]
    """Gives the proxy in front of the daemon of this name."""
    out: Json = field(default_factory=dict)
    filters: list[Json] = field(default_factory=list)
    routes: dict[str, Json] = field(default_factory=dict)
    """The `out` of each daemon's one route."""
    wholes: list[list[str]] = field(default_factory=list)
    """Groups of folders, each of which must together hold every row once."""
    optional: list[str] = field(default_factory=list)
    """The group that must instead hold nothing of a run that skipped its copy."""
    writers: dict[str, list[str]] = field(default_factory=dict)
    """For each folder that can fill up, the processes that write to it."""

    def store(
        self, folder: str, *writers: str, kinds: Sequence[Callable[[Path], Json]] = (files, table)
    ) -> Json:
        (self.root / folder).mkdir(parents=True)
        self.writers[folder] = list(writers)
        return self.rng.choice(kinds)(self.root / folder)

    def whole(self, folder: str, *writers: str, **options: Any) -> Json:
        self.wholes.append([folder])
        return self.store(folder, *writers, **options)

    def daemons(self, **routes: Json) -> Json:
        """An output that spreads its tasks over these new daemons. The last of three is a standby."""
        self.routes |= routes
        self.writers |= {f"{name}/data": [name] for name in routes}
        servers = [
            {"port": self.proxy(name).port, "weight": self.rng.randint(1, 2), "standby": position == 2}
            for position, name in enumerate(routes)
        ]
        # The window cuts a task into several pages.
        return forward(*servers, shared_key=SHARED_KEY, window=4096, ack_timeout=1, retry_timeout=3)

    def daemon(self, name: str) -> Json:
        return self.daemons(**{name: self.whole(f"{name}/out", name)})


def local_outputs(layout: Layout) -> None:
    layout.out = multi(
        layout.whole("job/files", "job", kinds=[files]),
        layout.whole("job/first", "job", kinds=[table]),
        layout.whole("job/second", "job", kinds=[table]),
    )


def private_copy(layout: Layout) -> None:
    layout.filters = [copies(kept=layout.whole("job/copy", "private", kinds=[table]))]
    layout.out = layout.whole("job/out", "job")


def one_daemon(layout: Layout) -> None:
    layout.out = layout.daemon("a")


def two_daemons(layout: Layout) -> None:
    layout.filters = [copies(first=layout.daemon("a"), second=layout.daemon("b"))]
    layout.out = layout.whole("job/out", "job")


def optional_copy(layout: Layout) -> None:
    layout.filters = [copies(optional={"skip_if_failed": True, "out": layout.daemon("a")})]
    layout.optional = ["a/out"]
    layout.out = layout.whole("job/out", "job")


def standby(layout: Layout) -> None:
    layout.wholes.append([f"{name}/out" for name in "abc"])
    spread = layout.daemons(**{name: layout.store(f"{name}/out", name) for name in "abc"})
    layout.out = multi(spread, layout.whole("job/out", "job"))


def shared_store(layout: Layout) -> None:
    out = layout.whole("shared", "a", "b")
    layout.out = layout.daemons(a=out, b=out)


def relay(layout: Layout) -> None:
    layout.out = layout.daemons(a=multi(layout.whole("a/out", "a"), layout.daemon("b")))


def two_relays(layout: Layout) -> None:
    onward = layout.daemon("c")
    layout.out = layout.daemons(a=onward, b=onward)


TOPOLOGIES = [
    local_outputs,
    private_copy,
    one_daemon,
    two_daemons,
    optional_copy,
    standby,
    shared_store,
    relay,
    two_relays,
]
