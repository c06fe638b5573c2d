"""Driving parsers, formatters and the guesser on bytes."""

import io
from contextlib import nullcontext

import pyarrow as pa

from forwarder.contract import Task
from forwarder.formats.parser import Part
from forwarder.guess import SampleFile
from forwarder.registry import load_plugin


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def sample_file(data, path="data"):
    return SampleFile(path, lambda: io.BytesIO(as_bytes(data)))


def parse_bytes(data, parser, decoders=()):
    """The table and the rejects that a parser makes of one file."""

    def part():
        stream = io.BytesIO(as_bytes(data))
        for section in decoders:
            stream = load_plugin("decoder", section).wrap(stream)
        return Part("data", stream)

    plugin, rejects = load_plugin("parser", parser), []
    schema = plugin.schema(lambda: nullcontext(part()))
    return pa.Table.from_batches(plugin.read(part(), schema, Task(0, 0, rejects.append)), schema), rejects


def format_table(table, formatter):
    plugin, stream = load_plugin("formatter", formatter), io.BytesIO()
    plugin.check(table.schema)
    writer = plugin.open(stream, table.schema)
    for page in table.to_batches():
        writer.write(page)
    writer.finish()
    return stream.getvalue()
