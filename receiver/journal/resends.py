"""Recognising a chunk that an agent sends again because it missed the ack."""

import base64
import hashlib
import os
import struct
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import xxhash

from forwarder.durable import write_atomically
from forwarder.errors import ForwarderError
from forwarder.log import log
from protocol.native import Buffer
from protocol.native.heads import Type, read_head
from receiver.spool import in_steps

_HEADER = b"fanout-resends\x00\x01"
_KEY_SIZE = 16


def resend_key(tag: str, chunk: bytes, checksum: int, size: int) -> bytes:
    name = tag.encode()
    return xxhash.xxh3_128_digest(struct.pack("<QQI", checksum, size, len(name)) + name + chunk)


def has_content_id(chunk: bytes, options: Mapping[str, object], entries: Buffer) -> bool:
    """Whether the id is Fluent Bit's: the start of a SHA-512 of the events, as hex or Base64."""
    kind, start, end, _ = read_head(chunk, 0)
    if kind is not Type.STR or end - start not in (24, 32):
        return False
    # In some modes it hashes metadata that it does not send, but it always gives this option.
    if "fluent_signal" in options:
        return True
    state = hashlib.sha512()
    for step in in_steps(entries):
        state.update(step)
    digest = state.digest()[:16]
    return chunk[start:end] in (digest.hex().encode(), base64.b64encode(digest))


class ResendWindow:
    """The latest keys. A key is first durable in its frame, and is saved here before that can be deleted."""

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        self._size = size
        self._order: deque[bytes] = deque()
        self._keys: set[bytes] = set()
        self._unsaved = self._saved = 0
        if path.exists():
            self._load(path.read_bytes())

    def __contains__(self, key: bytes) -> bool:
        return key in self._keys

    def add(self, key: bytes) -> None:
        if key not in self._keys:
            self._keys.add(key)
            self._order.append(key)
            self._unsaved += 1
            if len(self._order) > self._size:
                self._keys.remove(self._order.popleft())

    def save(self) -> None:
        if not self._unsaved:
            return
        if not self._saved or self._unsaved > self._size or self._saved + self._unsaved > 2 * self._size:
            write_atomically(self._path, _HEADER + b"".join(self._order))
            self._saved = len(self._order)
        else:
            newest = [key for key, _ in zip(reversed(self._order), range(self._unsaved), strict=False)]
            with self._path.open("r+b") as file:
                file.seek(len(_HEADER) + self._saved * _KEY_SIZE)  # over whatever a failed save left
                file.write(b"".join(reversed(newest)))
                file.flush()
                os.fsync(file.fileno())
            self._saved += self._unsaved
        self._unsaved = 0

    def _load(self, data: bytes) -> None:
        if not data.startswith(_HEADER):
            if data.startswith(_HEADER[:-2]) and len(data) >= len(_HEADER):
                found = int.from_bytes(data[len(_HEADER) - 2 : len(_HEADER)], "big")
                raise ForwarderError(
                    f"{self._path} has format version {found}, and this release reads version 1"
                )
            log.warning("a damaged file of resend keys is ignored", file=str(self._path))
            return
        for start in range(len(_HEADER), len(data) - _KEY_SIZE + 1, _KEY_SIZE):
            self.add(data[start : start + _KEY_SIZE])
            self._saved += 1
        self._unsaved = 0
