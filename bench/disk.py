"""The disk's part of the ingest job alone, which no receiver that syncs the same bytes can beat."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.harness import Sample
from bench.load import Block

_OUTPUT_STEP = 8 << 20


def write_and_sync(folder: Path, blocks: Sequence[Block], output_size: int, connections: int) -> Sample:
    """One thread syncs a chunk of every connection at a time, while another writes the output's bytes."""
    journal = [
        [block.data for block in blocks[at : at + connections]] for at in range(0, len(blocks), connections)
    ]
    filler = memoryview(os.urandom(min(_OUTPUT_STEP, output_size)))
    output = [[filler[: output_size - at]] for at in range(0, output_size, _OUTPUT_STEP)]
    paths = [folder / "journal.bytes", folder / "output.bytes"]
    started, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(_write, paths, [journal, output]))
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    for path in paths:
        path.unlink()
    return Sample(sum(block.rows for block in blocks), seconds, cpu, {})


def _write(path: Path, groups: Sequence[Sequence[bytes | memoryview]]) -> None:
    with path.open("wb") as file:
        for group in groups:
            file.writelines(group)
            file.flush()
            os.fdatasync(file.fileno())
