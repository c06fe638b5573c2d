"""A seeded access log, with the outputs that it should give."""

import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from bench.checks import Digest, digest

TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
FIRST_SECOND = 1_735_689_600
COLUMNS = {
    "id": "long",
    "timestamp": "timestamp",
    "host": "string",
    "user": "string",
    "method": "string",
    "path": "string",
    "status": "long",
    "bytes": "long",
    "latency": "double",
    "agent": "string",
}
HEADER = ",".join(COLUMNS)
SLIM_HEADER = HEADER.removesuffix(",agent")
BAD_ROW_STEP = 10_000

Variant = Literal["plain", "bad-rows", "quoted"]

_SLICE = 500_000
_AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64) Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0) Chrome/131.0",
    "Mozilla/5.0 (iPhone; CPU OS 18_1) Safari/604.1",
    "okhttp/4.12.0 (Android 14; Pixel 8)",
]
# Programs print some doubles differently (2 or 2.0, 0.07 or 0.07000000000000001), but none of these.
_LATENCIES = [n / 1000 for n in range(1, 3000) if f"{n / 1000:.16g}" == repr(n / 1000)]


def access_log(start: int, count: int) -> pl.DataFrame:
    """Each row depends on its id alone."""
    id = pl.col("id")

    def number(seed: int, below: int) -> pl.Expr:
        return ((id * 16 + seed).hash(seed=0) % below).cast(pl.Int64)

    def choice(seed: int, values: list) -> pl.Expr:
        return pl.lit(pl.Series(values)).gather(number(seed, len(values)))

    return pl.DataFrame({"id": pl.int_range(start, start + count, eager=True)}).with_columns(
        timestamp=pl.from_epoch(FIRST_SECOND + id // 20).dt.strftime(TIME_FORMAT),
        host=pl.format("10.{}.{}.{}", number(1, 16), number(2, 256), number(3, 256)),
        user=pl.format("user{}", number(4, 50_000)),
        method=choice(5, ["GET"] * 7 + ["POST", "POST", "PUT"]),
        path=pl.format("/api/v1/{}/{}", choice(6, ["items", "users", "orders"]), number(7, 100_000)),
        status=choice(8, [200] * 14 + [301, 304, 404, 404, 500, 500]),
        bytes=number(9, 100_000),
        latency=choice(10, _LATENCIES),
        agent=choice(11, _AGENTS),
    )


def slices(rows: int) -> Iterator[pl.DataFrame]:
    for start in range(0, rows, _SLICE):
        yield access_log(start, min(_SLICE, rows - start))


def as_csv(frame: pl.DataFrame) -> bytes:
    frame.write_csv(buffer := io.BytesIO(), include_header=False)
    return buffer.getvalue()


def as_json_lines(frame: pl.DataFrame) -> bytes:
    frame.write_ndjson(buffer := io.BytesIO())
    return buffer.getvalue()


@dataclass(frozen=True)
class CsvLog:
    """A file, and its good rows: whole as CSV, without `agent` as CSV, and of status 500 as JSON."""

    path: Path
    rows: int
    whole: Digest
    slim: Digest
    errors: Digest


def _cached(cache: Path, name: str) -> Path:
    """Polars' hashes make the data and the digests, and may change with its version."""
    key = hashlib.sha256(Path(__file__).read_bytes() + pl.__version__.encode()).hexdigest()[:8]
    (cache / key).mkdir(parents=True, exist_ok=True)
    return cache / key / name


def csv_log(cache: Path, rows: int, variant: Variant = "plain") -> CsvLog:
    path, index = (_cached(cache, f"{variant}-{rows}.{ending}") for ending in ("csv", "json"))
    if not index.exists():
        index.write_text(json.dumps(_write_csv(path, rows, variant)))
    return CsvLog(path, rows, *(Digest(*each) for each in json.loads(index.read_text())))


def _write_csv(path: Path, rows: int, variant: Variant) -> list[Digest]:
    digests = [Digest()] * 3
    with path.open("wb") as file:
        file.write(f"{HEADER}\n".encode())
        for frame in slices(rows):
            if variant == "quoted":
                frame = frame.with_columns(pl.col("agent").str.replace(")", ", en)", literal=True))
            written = whole = as_csv(frame)
            if variant == "bad-rows":
                frame, written = _spoil(frame)
                whole = as_csv(frame)
            file.write(written)
            outputs = whole, as_csv(frame.drop("agent")), as_json_lines(frame.filter(status=500))
            digests = [before.plus(digest(lines)) for before, lines in zip(digests, outputs, strict=True)]
    return digests


def _spoil(frame: pl.DataFrame) -> tuple[pl.DataFrame, bytes]:
    """Gives the good rows and the text of all. The bad ones have in turn no number and a field too many."""
    bad = pl.col("id") % BAD_ROW_STEP == BAD_ROW_STEP // 2
    odd = pl.col("id") // BAD_ROW_STEP % 2 == 1
    spoilt = frame.with_columns(
        bytes=pl.when(bad & ~odd).then(pl.lit("n/a")).otherwise(pl.col("bytes").cast(pl.String)),
        user=pl.when(bad & odd).then(pl.lit("doe\tjohn")).otherwise("user"),
    )
    return frame.filter(~bad), as_csv(spoilt).replace(b"\t", b",")
