import bz2
import gzip
import io
import random

import pyarrow as pa
import pytest

from forwarder.errors import DataError
from forwarder.registry import load_plugin

pytestmark = pytest.mark.parametrize("type", ["gzip", "bzip2", "zstd"])
OTHER_READERS = {
    "gzip": gzip.decompress,
    "bzip2": bz2.decompress,
    "zstd": lambda data: pa.input_stream(pa.py_buffer(data), compression="zstd").read(),
}


def encode(type, data):
    file = io.BytesIO()
    with load_plugin("encoder", {"type": type}).wrap(file) as stream:
        stream.write(data)
    return file.getvalue()


def decode(type, data):
    return load_plugin("decoder", {"type": type}).wrap(io.BytesIO(data)).read()


def test_round_trip(type):
    for data in (b"", b"ab" * (1 << 18), random.Random(1).randbytes(300_000)):
        encoded = encode(type, data)
        assert decode(type, encoded) == OTHER_READERS[type](encoded) == data


def test_concatenated_and_padded_streams(type):
    assert decode(type, encode(type, b"a") + encode(type, b"") + encode(type, b"b") + bytes(512)) == b"ab"


def test_a_stream_cut_anywhere_is_an_error(type):
    first, second = encode(type, b"one\n"), encode(type, b"two\n" * 20)
    for length in range(1, len(second)):
        with pytest.raises(DataError, match="cut short"):
            decode(type, first + second[:length])


def test_damage_and_trailing_text_are_errors(type):
    whole = encode(type, random.Random(2).randbytes(200))
    for data in (
        b"id,name\n1,a\n",
        whole + b"more text here",
        whole[:99] + bytes([whole[99] ^ 1]) + whole[100:],
    ):
        with pytest.raises(DataError, match=type):
            decode(type, data)
