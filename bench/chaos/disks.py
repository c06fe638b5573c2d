"""Two ways to make a disk full: a small tmpfs where mounting is allowed, else a limit on file sizes."""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_INSIDE = "CHAOS_OWN_MOUNTS"
_SIZE = 4 << 20


def restart_with_own_mounts() -> bool:
    """Mounts in a namespace of our own vanish with us, however we end. False if there can be none."""
    if _INSIDE in os.environ:
        return True
    probe = ["unshare", "--mount", "mount", "-t", "tmpfs", "chaos", os.path.dirname(__file__)]
    if shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode:
        arguments = ["unshare", "--mount", sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", arguments, os.environ | {_INSIDE: "1"})
    return False


class SmallDisk:
    label = "tmpfs"

    def __init__(self, folder: Path, pids: Callable[[], list[int]]) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_SIZE}", "chaos", folder], check=True)

    def fill(self, spare: int) -> None:
        with open(self._folder / "ballast", "ab", buffering=0) as ballast, suppress(OSError):
            ballast.write(bytes(max(0, shutil.disk_usage(self._folder).free - spare)))

    def free(self) -> None:
        (self._folder / "ballast").unlink(missing_ok=True)

    def admit(self) -> None:
        """A process has started."""

    def close(self) -> None:
        subprocess.run(["umount", "--lazy", self._folder], check=True)


class SizeLimit:
    """It holds for all that the folder's writers write, wherever that is."""

    label = "RLIMIT_FSIZE"

    def __init__(self, folder: Path, pids: Callable[[], list[int]]) -> None:
        self._pids = pids
        self._limit = resource.RLIM_INFINITY

    def fill(self, spare: int) -> None:
        self._limit = spare
        self.admit()

    def free(self) -> None:
        self.fill(resource.RLIM_INFINITY)

    def admit(self) -> None:
        for pid in self._pids():
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (self._limit, resource.RLIM_INFINITY))

    def close(self) -> None:
        pass


Disk = SmallDisk | SizeLimit
