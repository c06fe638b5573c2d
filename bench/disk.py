"""The disk's part of a daemon's job alone, which no receiver that syncs the same bytes can beat."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.harness import Sample
from bench.load import Block
from forwarder.kernel import write_at
from receiver.journal.frames import compress

_OUTPUT_STEP = 8 << 20

Groups = Sequence[Sequence[memoryview]]


def writing(
    folder: Path, blocks: Sequence[Block], output_size: int, connections: int
) -> Callable[[], Sample]:
    """One thread syncs a compressed chunk of every connection at a time, while another writes the output's
    bytes."""
    sizes = {data: len(compress(data)) for data in {block.data for block in blocks}}
    journal = [
        [memoryview(block.data)[: sizes[block.data]] for block in blocks[at : at + connections]]
        for at in range(0, len(blocks), connections)
    ]
    filler = memoryview(os.urandom(min(_OUTPUT_STEP, output_size)))
    output = [[filler[: output_size - at]] for at in range(0, output_size, _OUTPUT_STEP)]
    return partial(_write_both, folder, journal, output, sum(block.rows for block in blocks))


def _write_both(folder: Path, journal: Groups, output: Groups, rows: int) -> Sample:
    paths = [folder / "journal.bytes", folder / "output.bytes"]
    started, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(_write, paths, [journal, output]))
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    for path in paths:
        path.unlink()
    return Sample(rows, seconds, cpu, {})


def _write(path: Path, groups: Groups) -> None:
    with path.open("wb") as file:
        offset = 0
        for group in groups:
            write_at(file.fileno(), group, offset, True)
            offset += sum(map(len, group))
            os.fdatasync(file.fileno())
