"""Real Fluentd and Fluent Bit, found on PATH or through FLUENTD and FLUENT_BIT. Tests skip without them."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest


def find(program):
    path = os.environ.get(program.upper().replace("-", "_")) or shutil.which(program)
    if not path:
        pytest.skip(f"{program} is not installed")
    return path


class Peer:
    """A running program, which leaving the `with` block ends. Its output is in `log()`."""

    def __init__(self, command, folder):
        self._log = folder / "peer.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        if kind:
            print(self.log())

    def log(self):
        return self._log.read_text(errors="replace")

    def until(self, condition, seconds=90):
        """Wait for the condition, and fail at once if the program ends."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert self.process.poll() is None, "the peer has ended"
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.05)
        return result

    def await_port(self, port):
        def is_open():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.until(is_open)


def fluentd(folder, config):
    program = find("fluentd")
    (folder / "fluent.conf").write_text(config)
    return Peer([program, "-c", "fluent.conf"], folder)


def fluent_bit(folder, *sections):
    """Each section is its name and its settings, such as `("INPUT", {"name": "dummy"})`."""
    program = find("fluent-bit")
    lines = []
    for name, settings in [("SERVICE", {"flush": 0.2, "grace": 0}), *sections]:
        lines += [f"[{name}]", *(f"    {key} {value}" for key, value in settings.items())]
    (folder / "fluent-bit.conf").write_text("\n".join(lines) + "\n")
    return Peer([program, "-c", "fluent-bit.conf"], folder)
