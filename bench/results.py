"""What a benchmark found, as tables."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.harness import ON_TMPFS, Sample, median_rate

Table = list[list[str]]


@dataclass
class Ratio:
    """Two median rates from the same run, and the least that the project wants of their ratio."""

    label: str
    rate: float
    baseline: str
    baseline_rate: float
    target: float | None = None

    @property
    def value(self) -> float:
        return self.rate / self.baseline_rate

    @property
    def cells(self) -> list[str]:
        verdict = self.target and f"{self.target:g}x, {'met' if self.value >= self.target else 'not met'}"
        return [self.label, self.baseline, f"{self.value:.2f}x", verdict or ""]


@dataclass
class Result:
    title: str
    table: Table
    ratios: list[Ratio] = field(default_factory=list)


def ratios(
    samples: Mapping[str, Sequence[Sample]],
    baseline: str | None,
    labels: Mapping[str, str],
    target: float | None = None,
) -> list[Ratio]:
    """`labels` names the contenders to compare. There are no ratios if the baseline is a missing peer."""
    if baseline is None:
        return []
    baseline_rate = median_rate(samples[baseline])
    return [
        Ratio(label, median_rate(samples[name]), baseline, baseline_rate, target)
        for name, label in labels.items()
    ]


def ratios_on_tmpfs(
    samples: Mapping[str, Sequence[Sample]], name: str, peer: str | None, label: str, target: float
) -> list[Ratio]:
    if peer is None or name + ON_TMPFS not in samples:
        return []
    ours, theirs = (median_rate(samples[each + ON_TMPFS]) for each in (name, peer))
    return [Ratio(f"{label}, both on tmpfs", ours, peer, theirs, target)]


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def throughput(samples: Mapping[str, Sequence[Sample]]) -> Table:
    table = [["Run", "Rows", "Seconds", "Million rows/s", "CPU s per million", "Peak MiB"]]
    for name, runs in samples.items():
        peaks = {process: max(run.memory[process] for run in runs) >> 20 for process in runs[0].memory}
        table.append(
            [
                name,
                f"{runs[0].rows:,}",
                spread([run.seconds for run in runs]),
                f"{median_rate(runs) / 1e6:.2f}",
                f"{statistics.median(run.cpu_seconds / run.rows for run in runs) * 1e6:.2f}",
                ", ".join(f"{process} {peak}" for process, peak in peaks.items()),
            ]
        )
    return table


def ratio_table(found: Sequence[Ratio]) -> Table:
    return [["Job", "Against", "Speed", "Target"], *(ratio.cells for ratio in found)]


def markdown(table: Table) -> str:
    """Padded, so that it also reads well on a terminal."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rows = [table[0], ["-" * width for width in widths], *table[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
