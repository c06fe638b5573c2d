"""Jobs on container logs as a Kubernetes agent ships them: 500 tags, chunks of 200, about 760 bytes a
record."""

import random
import re
import time
from collections.abc import Callable, Iterator
from functools import partial

import msgpack
import msgspec

from bench.checks import Digest, digest
from bench.configs import files
from bench.harness import Bench
from bench.ingest import Job, Load, compare
from bench.load import Block
from bench.results import Result

ROWS = 1_000_000
CONTAINERS, CHUNK_ROWS, CONNECTIONS = 500, 200, 20
_DISTINCT_ROWS = 100_000
_START = 1_750_000_000

_TEAMS = ["checkout", "billing", "catalog", "edge", "identity", "analytics", "kube-system"]
_NOUNS = [
    "basket",
    "invoice",
    "account",
    "refund",
    "stock",
    "shipment",
    "coupon",
    "review",
    "session",
    "profile",
    "search",
    "quota",
    "lease",
]
_BROWSERS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14.5; rv:127.0) Gecko/20100101 Firefox/127.0",
    "Go-http-client/2.0",
    "Wget/1.21.4",
]
_ACCESS = (
    r'^(?<remote>[^ ]*) (?<host>[^ ]*) (?<user>[^ ]*) \[(?<time>[^\]]*)\] "(?<method>\S+)(?: +(?<path>[^"]*?)'
    r'(?: +\S*)?)?" (?<code>[^ ]*) (?<size>[^ ]*)(?: "(?<referer>[^"]*)" "(?<agent>[^"]*)")?$'
)
_ACCESS_TIME = "%d/%b/%Y:%H:%M:%S %z"
_ACCESS_PATTERN = re.compile(_ACCESS.replace("(?<", "(?P<"))

_FILTERS = [
    {"type": "row", "where": "NOT log INCLUDE '/healthz'"},
    {"type": "set", "values": {"cluster": "eu-1"}, "remove": ["stream"]},
]
_FLUENT_BIT_FILTERS = [
    {"name": "grep", "match": "*", "exclude": "log /healthz"},
    {"name": "record_modifier", "match": "*", "remove_key": "stream", "record": "cluster eu-1"},
]
_FLUENT_BIT_PARSING = [
    {"name": "parser", "match": f"kube.{kind}.*", "key_name": "log", "parser": kind, "reserve_data": True}
    for kind in ("nginx", "app")
]
_FLUENT_BIT_PARSERS = [
    {"name": "nginx", "format": "regex", "regex": _ACCESS, "time_key": "time", "time_format": _ACCESS_TIME},
    {"name": "app", "format": "json"},
]
_CONF = """
<system>
  root_dir state
</system>
<source>
  @type forward
  bind 127.0.0.1
  port {port}
</source>
<filter kube.**>
  @type grep
  <exclude>
    key log
    pattern /\\/healthz/
  </exclude>
</filter>
<filter kube.**>
  @type record_transformer
  remove_keys stream
  <record>
    cluster eu-1
  </record>
</filter>
{parsing}
<match kube.**>
  @type file
  path out/log
  <format>
    @type json
  </format>
  <buffer []>
    @type memory
    flush_mode interval
    flush_interval 0.1
    flush_thread_interval 0.1
  </buffer>
</match>
"""
_CONF_PARSING = "".join(
    f"""<filter kube.{tag}.**>
  @type parser
  key_name log
  reserve_data true
  remove_key_name_field true
  <parse>
    @type {format}
  </parse>
</filter>
"""
    for tag, format in [("nginx", "nginx"), ("app", "json")]
)


def filtering_job() -> Job:
    route = {"match": "kube.**", "filters": _FILTERS, "out": files("jsonl")}
    job = Job(
        "Kubernetes, filtered", partial(load_of, _filtered), ROWS, CONNECTIONS, 2, _FLUENT_BIT_FILTERS, route
    )
    job.conf = partial(_CONF.format, parsing="")
    return job


def parsing_job() -> Job:
    filters = _FLUENT_BIT_FILTERS + _FLUENT_BIT_PARSING
    job = Job("Kubernetes, parsed", partial(load_of, _parsed), ROWS // 2, CONNECTIONS, 2.5, filters, None)
    job.conf, job.fluent_bit_parsers = partial(_CONF.format, parsing=_CONF_PARSING), _FLUENT_BIT_PARSERS
    return job


def filtering(bench: Bench) -> Result:
    return compare(bench, filtering_job())


def parsing(bench: Bench) -> Result:
    return compare(bench, parsing_job())


def load_of(transform: Callable[[str, dict], dict | None], rows: int) -> Load:
    """Making records is slow, so a large load repeats the first ones, in chunks with new ids."""
    load = Load([], Digest(), 0, any_key_order=True)
    distinct = []
    for tag, events in _chunks(min(rows, _DISTINCT_ROWS)):
        entries = b"".join(msgpack.packb([at, record]) for at, record in events)
        block = Block(len(events), b"\x93" + msgpack.packb(tag) + msgpack.packb(entries), True)
        kept = filter(None, (transform(tag, record) for _, record in events))
        lines = msgspec.json.Encoder(order="sorted").encode_lines(list(kept))
        distinct.append((block, digest(lines), len(lines)))
    for number in range(-(-rows // CHUNK_ROWS)):
        block, expected, size = distinct[number % len(distinct)]
        load.blocks.append(block)
        load.expected, load.size = load.expected.plus(expected), load.size + size
    return load


def _filtered(tag: str, record: dict) -> dict | None:
    if "/healthz" in record["log"]:
        return None
    return {key: value for key, value in record.items() if key != "stream"} | {"cluster": "eu-1"}


def _parsed(tag: str, record: dict) -> dict | None:
    if (kept := _filtered(tag, record)) is None:
        return None
    line = kept.pop("log")
    if tag.startswith("kube.app."):
        return kept | msgspec.json.decode(line)
    return kept | {
        key: text for key, text in _ACCESS_PATTERN.match(line).groupdict().items() if key != "time"
    }


def _chunks(rows: int) -> Iterator[tuple[str, list[tuple[msgpack.ExtType, dict]]]]:
    chance = random.Random(7)
    containers = [_container(chance, number) for number in range(CONTAINERS)]
    for first in range(0, rows, CHUNK_ROWS):
        (tag, metadata), events = chance.choice(containers), []
        for number in range(first, min(rows, first + CHUNK_ROWS)):
            seconds, fraction = _START + number // 4000, chance.randrange(10**9)
            clock = time.gmtime(seconds)
            record = {
                "seq": number,
                "ts": f"{time.strftime('%Y-%m-%dT%H:%M:%S', clock)}.{fraction:09}Z",
                "stream": "stdout",
                "log": _line(chance, tag, clock),
                "kubernetes": metadata,
            }
            events.append((msgpack.ExtType(0, seconds.to_bytes(4) + fraction.to_bytes(4)), record))
        yield tag, events


def _container(chance: random.Random, number: int) -> tuple[str, dict]:
    def hex(digits: int) -> str:
        return chance.randbytes(digits).hex()[:digits]

    team, kind = _TEAMS[number % len(_TEAMS)], "app" if number % 3 else "nginx"
    name = f"{chance.choice(_NOUNS)}-svc" if kind == "app" else "nginx"
    revision, version, id = hex(10), f"2.{number % 40}.1", hex(64)
    pod = f"{name}-{revision}-{hex(5)}"
    return f"kube.{kind}.{pod}_{team}_{name}-{id}.log", {
        "pod_name": pod,
        "namespace_name": team,
        "pod_id": "-".join(map(hex, (8, 4, 4, 4, 12))),
        "labels": {"app": name, "pod-template-hash": revision, "app.kubernetes.io/version": version},
        "annotations": {"prometheus.io/scrape": "true", "checksum/config": hex(64)},
        "host": f"worker-{number % 50:02}.eu.example",
        "container_name": name,
        "docker_id": id,
        "container_image": f"images.example/{team}/{name}:{version}",
    }


def _line(chance: random.Random, tag: str, clock: time.struct_time) -> str:
    is_probe = chance.randrange(10) == 0
    path = "/healthz" if is_probe else f"/api/v2/{chance.choice(_NOUNS)}/{chance.randrange(10**6)}"
    status = chance.choices([200, 301, 403, 503], [85, 5, 5, 5])[0]
    if tag.startswith("kube.nginx."):
        client = ".".join(map(str, [10, *chance.randbytes(3)]))
        request = f'[{time.strftime("%d/%b/%Y:%H:%M:%S +0000", clock)}] "GET {path} HTTP/1.1"'
        return f'{client} - - {request} {status} {chance.randrange(10**5)} "-" "{chance.choice(_BROWSERS)}"'
    fields = {
        "level": "info" if status < 500 else "error",
        "msg": " ".join(chance.choices(_NOUNS, k=6)),
        "path": path,
        "status": status,
        "took_ms": chance.randrange(3000),
        "trace_id": chance.randbytes(16).hex(),
        "user": {"id": chance.randrange(10**6), "plan": chance.choice(["trial", "paid"])},
    }
    return msgspec.json.encode(fields).decode()
