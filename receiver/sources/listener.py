"""What a protocol builds on.

The `Server` binds, accepts, checks addresses and limits, does TLS and stops, alike for all. A protocol adds a
`Listener`, which makes a `Connection` for each sender that is let in, or reads datagrams.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

from forwarder.log import log
from receiver.config import LimitOptions
from receiver.journal.intake import Intake
from receiver.journal.traffic import Traffic
from receiver.listen_settings import Settings
from receiver.sources.hostnames import Hostnames

_READ_SIZE = 1 << 20


@dataclass
class NetworkCounts:
    bytes_read: int = 0
    accepted: int = 0
    refused: int = 0
    """Connections closed for a fault of theirs or for a limit."""
    refused_requests: int = 0
    dropped_datagrams: int = 0


class Refusal(NamedTuple):
    at: float
    peer: str
    reason: str


class Peer(NamedTuple):
    text: str
    address: str = ""
    """Empty on a Unix socket."""
    hostname: str = ""
    """Looked up only for a listener that needs it."""


class Network:
    """What all of a server's listeners and connections share. Without an `intake` they take no events."""

    def __init__(self, limits: LimitOptions, intake: Intake | None = None) -> None:
        self.limits = limits
        self.intake = intake
        self.counts = NetworkCounts()
        self.last_refusal: Refusal | None = None
        self.connections: set[Connection] = set()
        self.hostnames = Hostnames()
        self.read_buffer = memoryview(bytearray(_READ_SIZE))
        """Shared, since each read is copied out before the next."""

    def refused(self, peer: str, reason: str) -> None:
        self.counts.refused += 1
        self.last_refusal = Refusal(time.time(), peer, reason)
        log.warning("closing a connection", peer=peer, reason=reason)

    def turned_away(self, what: str, peer: str, reason: str) -> None:
        """For requests and datagrams, which can come too fast for a log line each."""
        now = time.time()
        if not self.last_refusal or not 0 <= now - self.last_refusal.at < 1:
            self.last_refusal = Refusal(now, peer, reason)
            log.warning(f"refusing {what}", peer=peer, reason=reason)


class Listener:
    def __init__(self, network: Network, settings: Settings) -> None:
        self.network = network
        self.settings = settings
        self.addresses: list[str] = []
        """Those that it is bound to."""
        self.traffic = Traffic()

    def connection(self, peer: Peer) -> "Connection":
        raise NotImplementedError

    def bound(self, bound: socket.socket) -> None:
        """One of its sockets is ready. The server accepts connections; the listener reads datagrams."""

    def unbind(self) -> None:
        """Its sockets are about to be closed."""

    async def flush(self) -> None:
        """Its connections read no more. Submit all that they have read."""


class Connection(asyncio.BufferedProtocol):
    kind = "agent"
    """For the status page."""

    def __init__(self, listener: Listener, peer: Peer) -> None:
        self.peer = peer.text
        self.origin = peer
        self.connected_at = time.time()
        self.bytes_read = 0
        self.meter = partial(listener.traffic.add, peer.address)
        self._listener = listener
        self._network = listener.network
        self._intake = listener.network.intake
        self._transport: asyncio.Transport
        self._pauses: set[str] = set()
        self._held = self._spooled = 0
        self._ended = self._closed = False
        """Nothing more is read, and nothing more is written."""

    @property
    def listener(self) -> Listener:
        return self._listener

    def received(self, size: int) -> None:
        """So many bytes are in the buffer that `get_buffer` gave."""
        raise NotImplementedError

    def close(self) -> None:
        """Read no more, and hang up once what is already taken has been answered."""
        raise NotImplementedError

    def announce_stop(self) -> None:
        """The daemon reads for a moment more."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._network.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed = True
        self._network.connections.discard(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._network.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if not self._ended:
            self.bytes_read += nbytes
            self._network.counts.bytes_read += nbytes
            self.received(nbytes)

    def send(self, data: bytes) -> None:
        if not self._closed:
            self._if_open(self._transport.write, data)

    def pause(self, reason: str) -> None:
        if not self._pauses:
            self._if_open(self._transport.pause_reading)
        self._pauses.add(reason)

    def resume(self, reason: str) -> None:
        if reason in self._pauses:
            self._pauses.remove(reason)
            if not self._pauses and not self._ended:
                self._if_open(self._transport.resume_reading)

    def refuse(self, reason: str) -> None:
        self._network.refused(self.peer, reason)
        self.close()

    def abort(self) -> None:
        self._transport.abort()

    def _if_open(self, operation: Callable[..., None], *arguments: bytes) -> None:
        if not self._transport.is_closing():
            try:  # noqa: SIM105 (every ack comes this way)
                operation(*arguments)
            except RuntimeError:
                pass  # After a cancelled accept, uvloop has closed it and does not say that it is closing.

    def _end_output(self) -> None:
        """TLS cannot be half closed."""
        if not self._transport.is_closing() and self._transport.can_write_eof():
            self._if_open(self._transport.write_eof)
            self._closed = True

    @property
    def _can_stay_half_open(self) -> bool:
        return not self._transport.get_extra_info("sslcontext")

    def _hold(self, size: int, spooled: int = 0) -> None:
        """Tell the intake how much of an unfinished message is in memory, and how much on disk."""
        if self._intake:
            self._intake.held += size - self._held
            self._intake.spooled += spooled - self._spooled
        self._held, self._spooled = size, spooled
