"""The shapes of job and daemons that a round may have."""

from dataclasses import dataclass, field

from bench.chaos.destinations import table
from tests.support.jobs import copies, files, forward, multi

SHARED_KEY = "chaos"


@dataclass
class Layout:
    """Filled in by a topology. Folders are relative to the round's."""

    rng: object
    root: object
    proxy: object
    """Gives the proxy in front of the daemon of this name."""
    out: dict = field(default_factory=dict)
    filters: list = field(default_factory=list)
    routes: dict = field(default_factory=dict)
    """The `out` of each daemon's one route."""
    wholes: list = field(default_factory=list)
    """Groups of folders, each of which must together hold every row once."""
    optional: list = field(default_factory=list)
    """The group that must instead hold nothing of a run that skipped its copy."""
    writers: dict = field(default_factory=dict)
    """For each folder that can fill up, the processes that write to it."""

    def store(self, folder, *writers, kinds=(files, table)):
        (self.root / folder).mkdir(parents=True)
        self.writers[folder] = list(writers)
        return self.rng.choice(kinds)(self.root / folder)

    def whole(self, folder, *writers, **options):
        self.wholes.append([folder])
        return self.store(folder, *writers, **options)

    def daemons(self, **routes):
        """An output that spreads its tasks over these new daemons. The last of three is a standby."""
        self.routes |= routes
        self.writers |= {f"{name}/data": [name] for name in routes}
        servers = [
            {"port": self.proxy(name).port, "weight": self.rng.randint(1, 2), "standby": position == 2}
            for position, name in enumerate(routes)
        ]
        # The window cuts a task into several pages.
        return forward(*servers, shared_key=SHARED_KEY, window=4096, ack_timeout=1, retry_timeout=3)

    def daemon(self, name):
        return self.daemons(**{name: self.whole(f"{name}/out", name)})


def local_outputs(layout):
    layout.out = multi(
        layout.whole("job/files", "job", kinds=[files]),
        layout.whole("job/first", "job", kinds=[table]),
        layout.whole("job/second", "job", kinds=[table]),
    )


def private_copy(layout):
    layout.filters = [copies(kept=layout.whole("job/copy", "private", kinds=[table]))]
    layout.out = layout.whole("job/out", "job")


def one_daemon(layout):
    layout.out = layout.daemon("a")


def two_daemons(layout):
    layout.filters = [copies(first=layout.daemon("a"), second=layout.daemon("b"))]
    layout.out = layout.whole("job/out", "job")


def optional_copy(layout):
    layout.filters = [copies(optional={"skip_if_failed": True, "out": layout.daemon("a")})]
    layout.optional = ["a/out"]
    layout.out = layout.whole("job/out", "job")


def standby(layout):
    layout.wholes.append([f"{name}/out" for name in "abc"])
    spread = layout.daemons(**{name: layout.store(f"{name}/out", name) for name in "abc"})
    layout.out = multi(spread, layout.whole("job/out", "job"))


def shared_store(layout):
    out = layout.whole("shared", "a", "b")
    layout.out = layout.daemons(a=out, b=out)


def relay(layout):
    layout.out = layout.daemons(a=multi(layout.whole("a/out", "a"), layout.daemon("b")))


def two_relays(layout):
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
