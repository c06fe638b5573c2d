"""A plain Forward server, with the quirks that a sender must cope with."""

import gzip
import socketserver
import threading

import msgpack


class ForwardSink(socketserver.ThreadingTCPServer):
    """It hangs up on a message over `limit` bytes. `reply(socket, ack_bytes)` sends each ack."""

    daemon_threads = True

    def __init__(self, limit=1 << 30, reply=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.limit = limit
        self.reply = reply or (lambda connection, ack: connection.sendall(ack))
        self.events = []
        """(tag, time, record)"""
        self.sizes = []
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def records(self):
        return [record for _, _, record in self.events]

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, request, client_address):
        pass  # The sender hung up.


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        sink, messages, start = self.server, msgpack.Unpacker(max_buffer_size=1 << 30), 0
        sink.connections += 1
        while data := self.request.recv(1 << 16):
            messages.feed(data)
            for tag, entries, options in messages:
                size, start = messages.tell() - start, messages.tell()
                if size > sink.limit:
                    return
                sink.sizes.append(size)
                if isinstance(entries, bytes):
                    packed = msgpack.Unpacker()
                    packed.feed(gzip.decompress(entries) if options.get("compressed") else entries)
                    entries = packed
                sink.events += [(tag, time, record) for time, record in entries]
                sink.reply(self.request, msgpack.packb({"ack": options["chunk"]}))
