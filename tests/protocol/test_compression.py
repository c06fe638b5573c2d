import gzip
import random

import pyarrow as pa
import pytest

from protocol.compression import compress, decompress
from protocol.errors import LimitError, ProtocolError
from tests.support.wire import packed

pytestmark = pytest.mark.parametrize("name", ["gzip", "zstd"])


def member(data, name):
    """Made by another library than the one that reads it."""
    return gzip.compress(data, 1) if name == "gzip" else compress(data, name)


def test_every_member_of_a_message_is_read(receive, name):
    body = b"".join(member(packed([n, {"n": n}]) if n % 5 else b"", name) for n in range(50))
    events = receive(packed(["t", body, {"compressed": name}])).events
    assert [record["n"] for _, _, record in events] == [n for n in range(50) if n % 5]


def test_members_of_all_sizes_come_in_bounded_pieces(name):
    noise = random.Random(1).randbytes
    parts = [*map(noise, range(300)), bytes(5 << 20), noise(50_000), bytes(1 << 20), b"end"]
    pieces = list(decompress(b"".join(member(part, name) for part in parts), name, 1 << 30))
    assert b"".join(pieces) == b"".join(parts)
    assert max(map(len, pieces)) <= 1 << 20


def test_a_million_tiny_members(name):
    body = member(b"", name) * 500_000 + member(b"x", name) * 500_000
    assert b"".join(decompress(body, name, 1 << 20)) == b"x" * 500_000


def test_a_bomb_is_stopped_at_the_limit(name):
    # The damage at the end would be a different error, were it ever reached.
    with pytest.raises(LimitError):
        list(decompress(member(bytes(4 << 20), name) + b"damage", name, 1 << 20))


def test_a_cut_or_damaged_body_is_never_taken(name):
    body = member(b"entries" * 20, name)
    for broken in [*(body[:cut] for cut in range(1, len(body))), body + b"trailing bytes", body + body[:5]]:
        with pytest.raises(ProtocolError, match=f"the {name} data is damaged or cut short"):
            list(decompress(broken, name, 1 << 20))


def test_another_library_reads_what_we_compress(name):
    assert pa.decompress(compress(memoryview(b"entries" * 20), name), 140, name) == pa.py_buffer(
        b"entries" * 20
    )
