"""The agents' half of a daemon: the journal with its writer, and the routes that read it."""

import asyncio
import threading
import time
from concurrent.futures import Future

from receiver.delivery.cursors import load_cursors
from receiver.delivery.replay import Replayer
from receiver.delivery.router import Router
from receiver.journal.store import Journal
from receiver.network.intake import Intake
from receiver.routes import ReceiverConfig

_FULL_DISK_PATIENCE_SECONDS = 2


class Broker:
    """Make it in the loop's thread, holding the lock of `data_dir`."""

    def __init__(self, config: ReceiverConfig, identity: str) -> None:
        cursors = load_cursors(config.data_dir)
        floor = max((cursor.reach for cursor in cursors), default=0)
        self.journal = Journal(config.data_dir, config.options.journal, floor)
        self.router = Router(config.data_dir, identity, self.journal, cursors, config.routes)
        self.intake = Intake(self.journal, self.router.label, config.options.limits, config.data_dir)
        self._written: Future[None] = Future()
        self.writing = asyncio.wrap_future(self._written)
        """Ends before `close_journal` only for a fault, which the daemon must not outlive."""
        self.router.start()
        threading.Thread(target=self._write, name="journal", daemon=True).start()
        self._replaying = asyncio.create_task(Replayer(config.data_dir, self.router, self.intake).run())

    async def close_journal(self) -> None:
        """Store and acknowledge all that was submitted."""
        self._replaying.cancel()
        self.intake.writer.stop(_FULL_DISK_PATIENCE_SECONDS)
        await self.writing

    async def drain(self, seconds: float) -> None:
        """Give the routes this long to deliver what they have. The rest stays for the next start."""
        self.router.drain()
        deadline = time.monotonic() + seconds
        try:
            while self.router.busy and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        finally:
            self.router.interrupt()

    def _write(self) -> None:
        try:
            self.intake.writer.run()
        except Exception as error:
            self._written.set_exception(error)
        else:
            self._written.set_result(None)
