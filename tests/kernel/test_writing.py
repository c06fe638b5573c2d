"""Writes that pass by the page cache leave the same file as plain ones."""

import errno
import mmap
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from forwarder.kernel import write_at
from tests.support.processes import environment

SIZES = [0, 1, 100, 4095, 4096, 4097, 8192, 65535, 65536, 300_000, (2 << 20) - 4096, 2 << 20, (2 << 20) + 1]
DATA = memoryview(random.Random(0).randbytes(3 << 20))


def write_at_random(path, seed):
    chance, expected = random.Random(seed), bytearray()
    with path.open("w+b", buffering=0) as file:
        for _ in range(8):
            parts = [DATA[chance.randrange(999) :][:size] for size in chance.choices(SIZES, k=seed % 4)]
            offset = len(expected) if chance.random() < 0.8 else chance.randint(0, len(expected))
            write_at(file.fileno(), parts, offset, chance.random() < 0.8)
            expected[offset : offset + sum(map(len, parts))] = b"".join(parts)
            if expected:  # As the journal's readers do, which brings the end of the file into the cache.
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
                    assert view[:] == expected
    assert path.read_bytes() == expected
    path.unlink()


def test_parts_of_any_size_land_at_any_offset_with_more_threads_than_stages(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: write_at_random(tmp_path / str(seed), seed), range(24)))


@pytest.mark.skipif(not shutil.which("fincore"), reason="fincore is not installed")
def test_whole_blocks_stay_out_of_the_cache(tmp_path):
    with (tmp_path / "file").open("w+b", buffering=0) as file:
        if not write_at(file.fileno(), [DATA[:1_000_000]], 10, True):
            pytest.skip("the folder is on neither ext4 nor XFS")
        command = ["fincore", "--bytes", "--noheadings", "--output=RES", file.name]
        assert int(subprocess.check_output(command)) <= 2 * mmap.PAGESIZE
        assert file.read() == bytes(10) + DATA[:1_000_000]


@pytest.mark.parametrize("skips_cache", [False, True])
@pytest.mark.parametrize("limit", [100, 40_960, 50_000, 99_999])
def test_a_write_that_is_taken_in_part_is_an_error(tmp_path, skips_cache, limit):
    program = f"""
import os, resource
from forwarder.kernel import write_at
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
try:
    write_at(os.open("file", os.O_WRONLY | os.O_CREAT), [b"x" * 100_000], 0, {skips_cache})
except OSError as error:
    os._exit(error.errno)
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment())
    assert ended.returncode == errno.EFBIG
    assert (tmp_path / "file").read_bytes() == b"x" * limit


def test_a_file_that_is_not_open_for_writing_is_an_error():
    with open(os.devnull) as file, pytest.raises(OSError, match="Bad file descriptor"):
        write_at(file.fileno(), [b"x"], 0, True)
