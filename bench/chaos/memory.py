"""A daemon's peak memory while its output is stalled and a thousand connections go on sending."""

import argparse
import asyncio
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path

import msgpack

from bench.chaos import Result
from bench.chaos.agents import chunk_id
from tests.support import jobs
from tests.support.processes import Daemon

CONNECTIONS = 1000
LIMIT_MIB = 500
_RECORDS_A_CHUNK = [10, 100, 1000, 5000, 20_000]
_STILL_SECONDS = 5


class Flood:
    """Each connection sends without waiting for acks, until the daemon has stopped reading from all."""

    def __init__(self, port: int) -> None:
        self.sent = self.connected = 0
        self._port = port
        self._moved_at = time.monotonic()
        # Records that compress well would take hours to fill the journal.
        names = [os.urandom(90).hex() for _ in range(max(_RECORDS_A_CHUNK))]
        records = [msgpack.packb([int(time.time()), {"id": 1, "name": name}]) for name in names]
        self._entries = [msgpack.packb(b"".join(records[:count])) for count in _RECORDS_A_CHUNK]

    async def run(self, measure: Callable[[], str]) -> str:
        senders = [asyncio.create_task(self._send(number)) for number in range(CONNECTIONS)]
        while time.monotonic() - self._moved_at < _STILL_SECONDS:
            await asyncio.sleep(0.5)
        for sender in filter(asyncio.Task.done, senders):
            sender.result()  # A connection that was refused or closed spoils the measurement.
        return measure()

    async def _send(self, number: int) -> None:
        _, writer = await asyncio.open_connection("127.0.0.1", self._port)
        self.connected += 1
        entries = memoryview(self._entries[number % len(self._entries)])
        steps = [entries[start : start + (64 << 10)] for start in range(0, len(entries), 64 << 10)]
        head = msgpack.Packer().pack_array_header(3) + msgpack.packb("test.events")
        try:
            while True:
                for data in [head, *steps, msgpack.packb({"chunk": chunk_id()})]:
                    writer.write(data)
                    await writer.drain()
                    self.sent += len(data)
                    self._moved_at = time.monotonic()
                await asyncio.sleep(0)
        finally:
            writer.transport.abort()


def trial(arguments: argparse.Namespace, folder: Path) -> Result:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * CONNECTIONS), most))
    stalled = jobs.troubled("out", at="write", hold=str(jobs.cue(folder)))
    daemon = Daemon(folder, jobs.route(stalled) | {"journal": {"max_size": "1GiB"}})
    try:
        flood = Flood(daemon.start(PYTHONPATH=str(jobs.PLUGINS)).port)
        assert daemon.process
        status = asyncio.run(flood.run(Path(f"/proc/{daemon.process.pid}/status").read_text))
    finally:
        daemon.kill()
    peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
    stalled = (folder / "cue.reached").exists() and "the journal is full" in daemon.log()
    figures = {"connections": flood.connected, "MiB sent": flood.sent >> 20}
    figures |= {"output stalled and journal full": stalled, "peak resident MiB": peak}
    return figures, stalled and flood.connected == CONNECTIONS and peak < LIMIT_MIB
