"""What a daemon with version 2 of the journal and the cursors left when it was killed."""

import shutil

import msgpack

from receiver.journal.segments import Segments
from tests.receiver.harness import TIME, files, numbered, route
from tests.support import ROOT

SAMPLE = ROOT / "tests/data/journal-v2"


def configure(site):
    """As it was, but that `sliced` had a `time_slice` of an hour, with which the clock would matter."""
    site.configure(
        route("stuck", "stuck", out=files("stuck", type="fussy", down_while="down")),
        route("lines", "lines", filters=[{"type": "join", "end": "end$", "timeout": 1e9}]),
        route("sliced", "sliced"),
        route("decided", "decided", out=files("decided", type="fussy", cannot_commit_while="cannot-commit")),
        route("bulk", "bulk", out={"type": "null"}),
        journal={"max_size": "64KiB"},
    )


def test_the_sample_of_version_2_opens(site, verb):
    """It has a compacted file with a compressed frame that `stuck` needs, a line that waits in a join, an
    event that is held for its hour, and a decided commit. The paths in its cursors were made relative."""
    shutil.copytree(SAMPLE, site.path, dirs_exist_ok=True)
    configure(site)
    assert verb("backlog")[0] == 0
    assert [site.numbers(name) for name in ("stuck", "sliced", "decided")] == [[], [1], []]

    site.start()
    site.send("stuck", numbered([1, 2], text="a" * 500), "stuck")  # Both are resends.
    site.send("decided", numbered([1, 2, 3]), "decided")
    site.send("lines", msgpack.packb([TIME, {"log": "four end"}]))
    site.stop()

    assert site.records("stuck") == [{"n": n, "text": "a" * 500} for n in (1, 2)]
    assert (site.numbers("sliced"), site.numbers("decided")) == ([1, 2], [1, 2, 3])
    assert sorted(record["log"] for record in site.records("lines")) == ["one\ntwo end", "three\nfour end"]
    assert not site.rejects() and not site.logged("damaged") and not list(site.path.glob("out/*/.*"))


def test_bodies_of_version_2_with_repeats_only_or_as_gzip_or_zstd_open():
    journal = Segments(ROOT / "tests/data/journal-v2-bodies")
    frames = list(journal._all_frames(*journal._segments))
    assert [frame.is_intact() and len(frame.body) < frame.size for frame in frames] == [True] * 3
    assert b"".join(frame.entries() for frame in frames) == numbered(range(15), pod={"name": "p" * 200})
