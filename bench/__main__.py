"""Run benchmarks against their peers. A full-size run also updates docs/benchmarks.md and its chart."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench import (
    aggregator,
    bulk,
    headroom,
    ingest,
    kubernetes,
    manual,
    plain_rows,
    postgresql,
    search,
    startup,
)
from bench.checks import Failed
from bench.harness import CACHE, Bench
from bench.results import markdown, ratio_table

BENCHMARKS = {
    "ingest": ingest.ingest,
    "kubernetes": kubernetes.filtering,
    "kubernetes-parsed": kubernetes.parsing,
    "headroom": headroom.headroom,
    "messages-2": partial(ingest.messages, connections=2),
    "messages-200": partial(ingest.messages, connections=200),
    "latency": ingest.latency,
    "aggregator": aggregator.aggregator,
    "search": search.search,
    "bulk": bulk.bulk,
    "tenfold": bulk.tenfold,
    "irregular": bulk.irregular,
    "fan-out": bulk.fan_out,
    "round-trip": bulk.round_trip,
    "plain-rows": plain_rows.plain_rows,
    "postgresql": postgresql.postgresql,
    "startup": startup.startup,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all, or some of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="a factor on the rows (1)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="runs of each contender (3)")
    parser.add_argument("--keep", action="store_true", help="keep the configs and logs, as after a failure")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark '{unknown[0]}'; choose from {', '.join(BENCHMARKS)}")
    if arguments.scale <= 0 or arguments.runs < 1:
        parser.error("--scale and --runs must be positive")

    CACHE.mkdir(exist_ok=True)
    missing, failed = set(), []
    for name in arguments.names or BENCHMARKS:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=CACHE))
        bench = Bench(folder, scale=arguments.scale, runs=arguments.runs)
        print(f"{name}: running in {folder}", file=sys.stderr)
        try:
            result = BENCHMARKS[name](bench)
        except Failed as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
            continue
        if not arguments.keep:
            shutil.rmtree(folder)
        missing.update(bench.missing)
        if result is None:
            continue
        tables = [result.table, ratio_table(result.ratios)] if result.ratios else [result.table]
        print(f"\n{result.title}", *map(markdown, tables), sep="\n\n", end="\n\n", flush=True)
        if arguments.scale == 1 and arguments.runs >= 3:
            manual.record(name, result, arguments.runs, order=list(BENCHMARKS))
    if missing:
        print(f"Peers not found: {', '.join(sorted(missing))}", file=sys.stderr)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
