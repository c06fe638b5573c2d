"""Running the csv parser and formatter on bytes."""

import io
from itertools import pairwise

from forwarder.contract import Task
from forwarder.formats.parser import Part
from forwarder.registry import load_plugin


def columns(*types):
    """Columns named a, b, c..., each given as its type or as its options."""
    return [
        {"name": name, **({"type": type} if isinstance(type, str) else type)}
        for name, type in zip("abcdefghij", types, strict=False)
    ]


def csv_parser(*types, **options):
    return load_plugin("parser", {"type": "csv", "columns": columns(*types), **options})


def parse(parser, data, cuts=()):
    """The rows as tuples, and the rejects as (line, text, reason)."""
    data = data.encode() if isinstance(data, str) else data
    schema, rows, rejects = parser.schema(None), [], []
    task = Task(0, 0, lambda reject: rejects.append((reject.line, reject.text, *reject.reasons)))
    for start, end in pairwise([0, *cuts, len(data)]):
        before = parser.count_lines(io.BytesIO(data[:start])) if start else 0
        part = Part("in.csv", io.BytesIO(data[start:end]), start == 0, lambda before=before: before)
        for page in parser.read(part, schema, task):
            page.validate(full=True)
            rows += zip(*(column.to_pylist() for column in page.columns), strict=True)
    return rows, rejects


def written(*pages, **options):
    formatter = load_plugin("formatter", {"type": "csv", **options})
    formatter.check(pages[0].schema)
    stream = io.BytesIO()
    writer = formatter.open(stream, pages[0].schema)
    for page in pages:
        writer.write(page)
    writer.finish()
    return stream.getvalue()
