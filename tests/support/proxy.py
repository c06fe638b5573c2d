"""A TCP proxy on loopback that mistreats the connections through it."""

import itertools
import queue
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    """Its attributes may be changed at any time.

    `cut_after`: each number is the count of a sender's bytes after which one connection is cut.
    `swallow`: drop what the server sends. `swallow_after`: start that once a sender has sent so many
    bytes, for that connection alone. `delay`: seconds that the server's bytes are held.
    `turn_away`: the numbers, from 1, of connections that are closed after `delay`, unheard by the server.
    """

    def __init__(self, target_port, delay=0.0):
        self.target_port = target_port
        self.delay = delay
        self.cut_after = []
        self.turn_away = ()
        self.swallow = False
        self.swallow_after = []
        self.sent = bytearray()
        self.record = False
        self._sockets = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _spawn(self._accept)

    def cut(self):
        for each in list(self._sockets):
            self._hang_up(each)

    def close(self):
        self._hang_up(self._listener)
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        with suppress(OSError):
            for number in itertools.count(1):
                client = self._listener.accept()[0]
                _spawn(self._turn_away if number in self.turn_away else self._serve, client)

    def _turn_away(self, client):
        time.sleep(self.delay)
        self._hang_up(client)

    def _serve(self, client):
        try:
            server = socket.create_connection(("127.0.0.1", self.target_port))
        except OSError:
            client.close()
            return
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets |= {client, server}
        deaf, held = threading.Event(), queue.SimpleQueue()
        _spawn(self._hold_replies, server, held, deaf)
        _spawn(self._deliver_replies, client, held)
        total = 0
        with suppress(OSError):
            while data := client.recv(1 << 18):
                total += len(data)
                if _due(self.swallow_after, total):
                    deaf.set()
                if _due(self.cut_after, total):
                    server.sendall(data[: len(data) // 2])
                    break
                if self.record:
                    self.sent += data
                server.sendall(data)
        self._hang_up(client)
        self._hang_up(server)

    def _hold_replies(self, server, held, deaf):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if not (self.swallow or deaf.is_set()):
                    held.put((time.monotonic() + self.delay, data))
        held.put(None)

    def _deliver_replies(self, client, held):
        with suppress(OSError):
            while item := held.get():
                time.sleep(max(0, item[0] - time.monotonic()))
                client.sendall(item[1])
        self._hang_up(client)

    def _hang_up(self, connection):
        self._sockets.discard(connection)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()


def _due(marks, total):
    with suppress(IndexError):
        return total >= marks[0] and marks.pop(0) is not None
    return False


def _spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
