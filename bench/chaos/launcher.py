"""Starting the project's commands as forks of one process that has already imported them."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.processes import environment


def connect(address, message, descriptors=()):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        connection.connect(str(address))
        socket.send_fds(connection, [json.dumps(message).encode()], descriptors)
    except OSError:
        connection.close()
        raise
    return connection


def listen(address):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(address))
    listener.listen(128)
    return listener


class Forked:
    """As much of `subprocess.Popen` as is needed. `descriptors` become its 0, 1, 2 and so on."""

    def __init__(self, parent, request, descriptors):
        self._connection = connect(parent, request, descriptors)
        self.pid = int(self._connection.recv(32))
        self.returncode = None

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            with self._connection:
                self.returncode = int(self._connection.recv(32))
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class Launcher:
    """Runs `bench.chaos.parent`, and with it ends every process that it has forked."""

    def __init__(self, folder, repeat_check=True):
        self.address = Path(folder) / "parent.sock"
        with listen(self.address) as listener:
            self._parent = subprocess.Popen(
                [sys.executable, "-m", "bench.chaos.parent", str(listener.fileno())]
                + ([] if repeat_check else ["--no-repeat-check"]),
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=environment(),
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._parent.communicate()
