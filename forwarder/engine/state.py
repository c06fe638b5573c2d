"""What a job keeps under `exec.state_dir`."""

import hashlib
import re
import secrets
import time
from datetime import UTC, datetime
from pathlib import Path

from forwarder.contract import Json
from forwarder.durable import lock_file, make_directories, read_state, write_state
from forwarder.engine.job_config import JobConfig
from forwarder.errors import ForwarderError, describe

_RECEIPT = ("receipt", 1)


def new_transaction_id() -> tuple[str, float]:
    """An id that sorts by time, and that time."""
    now = time.time()
    return f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(6)}", now


class JobState:
    """Holds the job's lock from its making to the end of the process."""

    def __init__(self, config: JobConfig) -> None:
        paths = [str(path.resolve()) for path in (config.path, config.diff_path) if path]
        self.name = config.exec.name or config.path.name.partition(".")[0]
        label = re.sub(r"[^\w-]", "_", self.name, flags=re.ASCII)[:40]
        label += "-" + _digest(config.exec.name or "\n".join(paths))
        self.root = Path(config.exec.state_dir).absolute()
        self._folder = self.root / "jobs" / label
        self.rejects = self.root / "rejects" / label
        try:
            make_directories(self._folder, 0o700)
            self._lock = lock_file(self._folder / "lock")
        except OSError as error:
            raise ForwarderError(
                f"cannot keep the job's state: {describe(error)}; `exec.state_dir` chooses its folder"
            ) from None
        if self._lock is None:
            raise ForwarderError(f"the job '{self.name}' is already running; wait for it to end")

    def record_path(self, transaction_id: str) -> Path:
        """Beside it, a folder of the same name without the suffix holds the run's working files."""
        return self._folder / f"{transaction_id}.commit"

    def record_paths(self) -> list[Path]:
        """The runs that are not settled, oldest first."""
        return sorted(self._folder.glob("[!.]*.commit"))

    def receipt(self, run_id: str) -> Json | None:
        return read_state(self._receipt_path(run_id), *_RECEIPT)

    def save_receipt(self, run_id: str, receipt: Json) -> None:
        make_directories(self._receipt_path(run_id).parent)
        write_state(self._receipt_path(run_id), *_RECEIPT, {"run_id": run_id, **receipt})

    def _receipt_path(self, run_id: str) -> Path:
        return self._folder / "receipts" / f"{_digest(run_id, 32)}.json"


def _digest(text: str, length: int = 12) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]
