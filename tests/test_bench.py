"""The benchmarks run, and fail when an output is wrong. No test here looks at a speed."""

import re
import shutil
from xml.etree import ElementTree

import pytest

from bench import bulk, checks, headroom, ingest, load, manual, soak
from bench.checks import Failed
from bench.configs import OURS, files, one_route
from bench.data import HEADER, access_log, as_csv, as_json_lines, csv_log
from bench.harness import Bench
from bench.results import Ratio, Result
from tests.support.processes import wait_for


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("FLUENT_BIT", str(tmp_path / "absent"))
    return Bench(tmp_path, tmp_path / "cache", scale=0.001, runs=1)


def test_the_bulk_job_is_compared_with_duckdb(bench):
    result = bulk.bulk(bench)
    labels = ["Bulk job"] if bench.missing else ["Bulk job", "Bulk job, both on tmpfs"]
    runs = [(re.split("[ ,]", row[0])[0], row[1]) for row in result.table[1:]]
    assert runs == [(OURS, "3,000"), ("DuckDB", "3,000")] * len(labels)
    assert re.fullmatch(r"job [1-9]\d+, slim [1-9]\d+, errors [1-9]\d+", result.table[1][-1])
    assert [ratio.label for ratio in result.ratios] == labels


def test_the_bulk_job_fails_when_a_daemon_writes_other_rows(bench, monkeypatch):
    monkeypatch.setattr(bulk, "ERRORS", one_route(files("jsonl"), {"type": "row", "where": "status = 404"}))
    with pytest.raises(Failed, match="errors/out has"):
        bulk.bulk(bench)


def test_ingest_runs_and_names_a_missing_peer(bench):
    result = ingest.ingest(bench)
    contenders = [OURS, ingest.DISK_ALONE]
    assert [row[:2] for row in result.table[1:]] == [[name, "2,000"] for name in contenders]
    assert result.ratios == []
    assert [name.split(" (")[0] for name in bench.missing] == ["Fluent Bit"]


def test_all_three_jobs_are_checked_at_ten_times_the_input(bench, monkeypatch):
    monkeypatch.setattr(headroom.shutil, "which", lambda name: None)
    _, *rows = headroom.headroom(bench).table
    assert [row[0].split(",")[0] for row in rows] == ["Ingest", "Kubernetes", "Kubernetes"]
    assert all(int(peak) > 10 for _, peak in rows)
    assert bench.missing == ["py-spy (pip install py-spy)"]


def test_ingest_fails_when_a_record_is_changed(daemon):
    running = daemon(ingest.FLUSHING_ROUTE)
    receiver = ingest.Receiver(running.port, running.process.pid, running.folder / "out")
    records = ingest.load_of(1000, "messages")
    assert receiver.run(records, 3).rows == 1000
    records.blocks[0] = records.blocks[0]._replace(data=records.blocks[0].data.replace(b"POST", b"HEAD"))
    with pytest.raises(Failed, match="not the right content"):
        receiver.run(records, 3)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda lines: lines[:-1], "999 lines, not 1,000"),
        (lambda lines: [*lines, lines[5]], "1,001 lines, not 1,000"),
        (lambda lines: [*lines[:-1], lines[5]], "not the right content"),
        (lambda lines: [*lines[:-1], lines[-1].replace(b"user", b"usex")], "not the right content"),
        (lambda lines: lines[1:], "header"),
        (lambda lines: [], "0 lines"),
    ],
)
def test_the_check_ignores_order_and_nothing_else(tmp_path, damage, complaint):
    log = csv_log(tmp_path / "cache", 1000)
    header, *lines = log.path.read_bytes().splitlines(keepends=True)
    (out := tmp_path / "out").mkdir()
    (out / "a").write_bytes(b"".join([header, *lines[400:]]))
    (out / "b").write_bytes(b"".join([header, *reversed(lines[:400])]))
    checks.consume(out, log.whole, HEADER)
    (out / "a").write_bytes(b"".join(damage([header, *lines])))
    with pytest.raises(Failed, match=complaint):
        checks.consume(out, log.whole, HEADER)


def test_the_data_is_seeded_and_its_variants_are_what_they_claim(tmp_path):
    assert as_csv(access_log(0, 100).slice(90)) == as_csv(access_log(90, 10))
    spoilt = csv_log(tmp_path, 20_000, "bad-rows")
    text = spoilt.path.read_text()
    assert (spoilt.whole.lines, text.count(",n/a,"), text.count(",doe,john,")) == (19_998, 1, 1)
    assert csv_log(tmp_path, 100, "quoted").path.read_text().count('"') == 200


def test_the_load_generator_passes_a_handshake_and_keeps_to_its_rate(daemon, capsys):
    config = one_route(files("jsonl"), flush_interval=0.05) | {"security": {"shared_key": "sesame"}}
    running = daemon(config)
    words = ["--port", str(running.port), "--records", "12000", "--rate", "50000"]
    assert load.main([*words, "--shared-key", "wrong"]) == 1
    assert "shared_key mismatch" in capsys.readouterr().err
    assert load.main([*words, "--shared-key", "sesame"]) == 0
    seconds = re.match(r"Sent 12,000 records in ([\d.]+) s.*\nAcks took", capsys.readouterr().out)[1]
    assert float(seconds) >= 0.2  # The third chunk is not due before then.
    expected, out = checks.digest(as_json_lines(access_log(0, 12_000))), running.folder / "out"
    wait_for(lambda: checks.total(map(checks.digest, checks.published(out))) == expected, "the records")


def test_a_rerun_changes_only_its_own_figures(tmp_path):
    page = tmp_path / "benchmarks.md"
    shutil.copy(manual.DOCS / page.name, page)
    method = page.read_text().partition("<!-- /results -->")[2]
    for name, rate in [("bulk", 3e6), ("ingest", 7e6), ("bulk", 1.25e6)]:
        ratio = Ratio(name, rate, "a <peer>", 1e6, target=1.5)
        manual.record(name, Result(name, [["Rate"], [str(rate)]], [ratio]), 3, ["ingest", "bulk"], tmp_path)
    results, _, rest = page.read_text().partition("<!-- /results -->")
    assert re.findall(r"([\d.]+)x \| 1.5x, (met|not met)", results) == [("7.00", "met"), ("1.25", "not met")]
    assert rest == method
    chart = ElementTree.parse(tmp_path / "benchmarks.svg").getroot()
    assert chart[0].text == "ingest: 7.00 times a <peer>; bulk: 1.25 times a <peer>"


def test_the_soak_tells_a_leak_from_a_warm_up():
    warming = [
        soak.Reading((100 + min(second, 20) + second % 7) << 20, 30 + second % 9) for second in range(100)
    ]
    assert soak.growth(warming) == []
    leaking = [soak.Reading((100 + second // 4) << 20, 30 + second // 10) for second in range(100)]
    assert soak.growth(leaking) == ["memory grew from 109 to 121 MiB", "file descriptors grew from 32 to 37"]
