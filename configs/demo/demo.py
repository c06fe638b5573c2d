"""Start two daemons, run the job beside this file, show what landed where, and stop them.

Usage: python demo.py FOLDER, with the Python in which forward-fanout is installed.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

FILES = ["access.csv", "job.yml.liquid", "archive.yml.liquid", "alerts.yml.liquid"]
COMMANDS = Path(sys.executable).parent


@contextmanager
def daemon(name: str) -> Iterator[None]:
    """It takes a free port, which the job then finds in the environment."""
    variable, log = f"{name.upper()}_PORT", Path(f"{name}.log")
    with log.open("w") as stderr:
        command = [COMMANDS / "forward-receiver", f"{name}.yml.liquid"]
        process = subprocess.Popen(command, stderr=stderr, env=os.environ | {variable: "0"})
    try:
        while not (lines := [line for line in log.read_text().splitlines() if '"listening"' in line]):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.05)
        os.environ[variable] = str(json.loads(lines[0])["port"])
        print(f"$ forward-receiver {name}.yml.liquid &    # on port {os.environ[variable]}", flush=True)
        yield
    finally:
        process.terminate()
        process.wait()


def show(path: Path, folder: Path) -> None:
    lines = path.read_text().splitlines()
    print(f"\n{folder / path} ({len(lines)} {'line' if len(lines) == 1 else 'lines'})")
    for line in lines[:2]:
        print(f"    {line[:150]}")


def main(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        shutil.copy(Path(__file__).parent / name, folder)
    os.chdir(folder)
    for earlier in ("out", ".forwarder", "archive-data", "alerts-data"):
        shutil.rmtree(earlier, ignore_errors=True)

    with ExitStack() as running:
        running.enter_context(daemon("archive"))
        running.enter_context(daemon("alerts"))
        print("$ forwarder run job.yml.liquid\n", flush=True)
        code = subprocess.call([COMMANDS / "forwarder", "run", "job.yml.liquid", "--log-level", "warn"])
    for path in [*sorted(Path("out").rglob("*.*")), *Path(".forwarder").rglob("*.jsonl")]:
        show(path, folder)
    print(f"\nBoth daemons have stopped. The configs to try for yourself are in {folder}.")
    return code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
