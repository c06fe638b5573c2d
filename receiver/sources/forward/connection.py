"""One sender's connection: the handshake, then messages to the journal or to a job's session."""

import asyncio
import ipaddress
from collections.abc import Sequence
from dataclasses import replace

from forwarder.log import log
from protocol.errors import ProtocolError
from protocol.framing import Framer
from protocol.handshake import MAX_HANDSHAKE_SIZE, ServerHandshake
from receiver.journal.writer import Submission
from receiver.listen_options import SecurityOptions
from receiver.sources.forward.link import Session, SessionHost
from receiver.sources.forward.page_buffer import PageBuffer
from receiver.sources.listener import Connection, Listener, Peer
from receiver.spool import LARGEST_IN_MEMORY, Spool

# While the journal is behind, a connection reads in sips, and only as far as a job's greeting could
# reach. So a thousand waiting agents cost little, and a job is still let in.
_SIP = 4096
_GREETING_SIZE = 16 << 10


class ForwardConnection(Connection):
    def __init__(self, listener: Listener, peer: Peer, host: SessionHost) -> None:
        super().__init__(listener, peer)
        self.session: Session | None = None
        """Set once the sender has shown itself to be a job."""
        self._host = host
        self._framer = Framer(self._network.limits.max_message_size)
        self._handshake: ServerHandshake | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._spool: Spool | None = None
        self._page_buffer: PageBuffer | None = None
        self._unstored = 0
        self._is_agent = self._wants_acks = False

    @property
    def route(self) -> str | None:
        return self._listener.settings.options.route

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if handshake := _handshake(self._listener.settings.security, self.origin.address):
            self._handshake = handshake
            self._framer.max_size = MAX_HANDSHAKE_SIZE
            timeout = self._network.limits.handshake_timeout
            self._deadline = asyncio.get_running_loop().call_later(
                timeout, self.refuse, f"no handshake within {timeout:g} seconds"
            )
            self.send(handshake.helo())

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._page_buffer and self._framer.owed > _SIP:
            return self._page_buffer.room(self._framer.owed - 1)
        if self.session and not self._is_agent:  # Enough for a page's head; the rest gets a PageBuffer.
            return self._network.read_buffer[:_GREETING_SIZE]
        sipping = self._handshake or (self._intake and self._intake.congested and not self.session)
        return self._network.read_buffer[:_SIP] if sipping else self._network.read_buffer

    def received(self, size: int) -> None:
        if self._page_buffer and self._framer.owed > _SIP:
            self._page_buffer.filled(size)
            self._framer.bypass(size)
            return
        read = self._network.read_buffer[:size]
        self._framer.feed(read if size < self._framer.owed else bytes(read))  # The first is copied anyway.
        try:
            if self._handshake is None or self._shake_hands(self._handshake):
                self._dispatch()
        except ProtocolError as error:
            hint = "; is the shared key set on the sender?" if self._handshake else ""
            self.refuse(f"{error}{'' if 'shared key' in str(error) else hint}")
        else:
            if self._framer.unfinished or self._held or self._spooled or self._page_buffer:
                self._start_page_buffer()
                self._bound_memory()
            self._wait_for_journal()

    def eof_received(self) -> bool:
        self._end()
        return self._can_stay_half_open  # for the acks still owed

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._end()
        if self.session:
            self.session.close()

    def pause_writing(self) -> None:
        if not self.session:
            self.pause("unread acks")

    def resume_writing(self) -> None:
        self.resume("unread acks")

    def pause_reading(self) -> None:
        self.pause("session")

    def resume_reading(self) -> None:
        self.resume("session")

    def close(self) -> None:
        """Read no more, and hang up once the messages already taken are stored and acknowledged."""
        self.pause("closing")
        self._end(quietly=True)

    def announce_stop(self) -> None:
        """Loggers that ask for no acks look for the end of the stream before they send, and keep the rest."""
        if self._is_agent and not self._wants_acks and not self._ended:
            self._end_output()

    def stored(self, chunks: Sequence[bytes], error: ProtocolError | None) -> None:
        """The journal has synced one read's messages, as far as the first that it refused."""
        self._unstored -= 1
        if chunks:
            self.send(b"".join(map(self._framer.ack, chunks)))
        if error:
            self.refuse(str(error))
        elif self._ended:
            self._end()

    def _shake_hands(self, handshake: ServerHandshake) -> bool:
        if (ping := self._framer.next_frame()) is None:
            return False
        verdict = handshake.answer(ping)
        self.send(verdict.pong)
        if verdict.refusal:
            self.refuse(verdict.refusal)
            return False
        if self._deadline:
            self._deadline.cancel()
        self._handshake = None
        self._framer.max_size = self._network.limits.max_message_size
        return True

    def _dispatch(self) -> None:
        events, settings = [], self._listener.settings
        retags = settings.options.tag or settings.options.add_tag_prefix
        try:
            for message in self._framer.messages():
                if retags:
                    message = replace(message, tag=settings.tag(message.tag))
                if "fanout" in message.options:
                    self.kind = "job"
                    self.session = self.session or self._host.session(self)
                    self.session.handle(message)
                    if self._ended:
                        break
                elif self._intake is None:
                    raise ProtocolError("this receiver takes only its own job's pages")
                else:
                    events.append(message)
                    self._wants_acks |= message.chunk is not None
        finally:  # what came before a fault is stored
            if events and self._intake:
                self._is_agent = True
                self._unstored += 1
                fields = settings.source_fields(self.origin.address, self.origin.hostname)
                self._intake.enqueue(
                    Submission(
                        events, self.stored, sender=self, route=self.route, fields=fields, meter=self.meter
                    )
                )

    def _start_page_buffer(self) -> None:
        framer = self._framer
        if not framer.spilled:
            self._page_buffer = None
            size = framer.unfinished + framer.owed
            if self.session and not self._is_agent and framer.owed > _SIP and size <= LARGEST_IN_MEMORY:
                self._page_buffer = PageBuffer(size)
                framer.spill(self._page_buffer)

    def _bound_memory(self) -> None:
        if self._ended or self._intake is None:
            return
        held, only_job = self._framer.buffered, self.session and not self._is_agent
        self._hold(0 if only_job else held)
        crowded = self._intake.crowded and held > _GREETING_SIZE and not only_job
        if not self._framer.spilled and (crowded or held > LARGEST_IN_MEMORY):
            self._spool = Spool(self._intake.spool_directory)
            self._framer.spill(self._spool)
        if self._spool and self._framer.spilled and not self._page_buffer:
            self._hold(0, spooled=0 if only_job else self._framer.unfinished)
            try:
                self._spool.check(0 if only_job else self._intake.spooled + self._intake.queued)
            except ProtocolError as error:
                self.refuse(str(error))

    def _wait_for_journal(self) -> None:
        may_be_agent = self._is_agent or (not self.session and self.bytes_read > _GREETING_SIZE)
        if may_be_agent and not self._ended and self._intake and self._intake.must_wait(self):
            self._intake.wait(self)

    def _end(self, quietly: bool = False) -> None:
        if not self._ended:
            self._ended = True
            if self._framer.unfinished and not quietly:
                log.warning(
                    "a connection ended inside a message", peer=self.peer, bytes=self._framer.unfinished
                )
            if self._deadline:
                self._deadline.cancel()
            if self._spool:
                self._spool.close()
            self._hold(0)
            if self._intake:
                self._intake.forget(self)
        if not self._unstored:
            self._transport.close()


def _handshake(security: SecurityOptions, address: str) -> ServerHandshake | None:
    key, users = security.shared_key, security.users
    for client in security.clients if address else ():
        if ipaddress.ip_address(address) in ipaddress.ip_network(client.network):
            key = client.shared_key or key
            users = [user for user in users if not client.users or user.username in client.users]
            break
    passwords = [(user.username, user.password.get_secret_value()) for user in users]
    return ServerHandshake(key.get_secret_value(), passwords) if key else None
