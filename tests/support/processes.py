"""The project's two commands as real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.support import ROOT


def environment(**extra):
    variables = os.environ | extra
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), variables.get("PYTHONPATH")]))}


def wait_for(condition, what="the condition", seconds=60):
    """Gives the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def write_config(path, config):
    Path(path).write_text(yaml.safe_dump(config, sort_keys=False))
    return path


class Daemon:
    """A forward-receiver that works in `folder`. It keeps its port when it is started again."""

    command = (sys.executable, "-m", "receiver")

    def __init__(self, folder, config):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = {"listen": {"port": 0}, **config}
        self.config_path = self.folder / "receiver.yml"
        self.log_path = self.folder / "receiver.log"
        self.stdout_path = self.folder / "receiver.out"
        self.process = self.port = None
        self.addresses = []

    def launch(self, **env):
        """Start it without waiting until it listens."""
        write_config(self.config_path, self.config)
        self._earlier = len(self.events("listening"))
        with self.log_path.open("ab") as log, self.stdout_path.open("ab") as stdout:
            self.process = subprocess.Popen(
                [*self.command, self.config_path.name],
                cwd=self.folder,
                env=environment(**env),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
            )
        return self

    def ready(self):
        listen = self.config["listen"]
        listeners = listen if isinstance(listen, list) else [listen]

        def announced():
            assert self.process.poll() is None, f"the daemon exited:\n{self.log()}"
            return len(self.events("listening")) >= self._earlier + len(listeners)

        wait_for(announced, "the daemon to listen")
        self.addresses = self.events("listening")[self._earlier :]
        self.port = next((address["port"] for address in self.addresses if "port" in address), None)
        for listener, address in zip(listeners, self.addresses, strict=False):
            if listener.get("port") == 0:
                listener["port"] = address["port"]
        return self

    def start(self, **env):
        return self.launch(**env).ready()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self, number=signal.SIGTERM):
        """Gives its exit code."""
        self.process.send_signal(number)
        return self.process.wait(60)

    def run(self, verb, *arguments):
        """Another verb of the command, on this daemon's config."""
        write_config(self.config_path, self.config)
        return subprocess.run(
            [*self.command, verb, self.config_path.name, *arguments],
            cwd=self.folder,
            env=environment(),
            capture_output=True,
            text=True,
        )

    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def events(self, name):
        lines = (json.loads(line) for line in self.log().splitlines() if line[:1] + line[-1:] == "{}")
        return [line for line in lines if line.get("event") == name]


class Forwarder:
    """The `forwarder` command, run in `folder`."""

    command = (sys.executable, "-m", "forwarder")

    def __init__(self, folder):
        self.folder = Path(folder)
        self.started = []

    def start(self, *arguments, **env):
        self.started.append(
            subprocess.Popen(
                [*self.command, *map(str, arguments)],
                cwd=self.folder,
                env=environment(**env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return self.started[-1]

    def __call__(self, *arguments, **env):
        process = self.start(*arguments, **env)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
                process.communicate()
