"""A row's table of CPU times, and the totals that follow from it.

The table has a line for each file that either build compiles, in a seeded random order within its kind. A
time is `-` where that build does not compile the file, and empty where it has not been timed. A kind's sample
is its lines up to the first that lacks a time; the lines after it are estimated unless they have one.
"""

import csv
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import takewhile
from pathlib import Path

TIMES = Path(__file__).with_name("times")
ABSENT = "-"
HEADING = ("kind", "file", "baseline_cpu_seconds", "gpuwheel_cpu_seconds")
EXTRA = "features that the baseline lacks"
"""A kind that the headline ratio leaves out."""


@dataclass(frozen=True)
class Line:
    kind: str
    file: str
    baseline: str
    ours: str

    @property
    def timed(self) -> bool:
        return bool(self.baseline and self.ours)


@dataclass(frozen=True)
class Total:
    baseline: float
    ours: float
    sample: Sequence[tuple[float, float]] = ()
    """For each sampled file, how far each build's time is from what the estimate would give it."""
    spread: float = 0
    """The variance of a total, for a unit of variance in one file."""


def write(path: Path, lines: Iterable[Line]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows([HEADING, *map(astuple, lines)])


def read(path: Path) -> list[Line]:
    with path.open(newline="") as file:
        return [Line(*fields) for fields in list(csv.reader(file, delimiter="\t"))[1:]]


def seconds(text: str) -> float:
    return 0 if text in ("", ABSENT) else float(text)


def total_of(lines: Sequence[Line], proportional: bool) -> Total:
    """Where we have every time, `proportional` takes an untimed file's baseline as a multiple of ours."""
    baseline, ours = (sum(seconds(getattr(line, side)) for line in lines) for side in ("baseline", "ours"))
    if not (untimed := [line for line in lines if not line.timed]):
        return Total(baseline, ours)
    sample = [(seconds(n.baseline), seconds(n.ours)) for n in takewhile(lambda line: line.timed, lines)]
    if len(sample) < 2:
        raise SystemExit(f"Too few files of '{lines[0].kind}' have been timed. Run with --sample.")
    spread = len(lines) * len(untimed) / len(sample)
    means = [statistics.mean(column) for column in zip(*sample, strict=True)]
    ours_known = all(line.ours for line in lines)
    # A file that we do not compile costs the baseline something, which no multiple of our time would give.
    if ours_known and proportional and means[1] and all(line.ours != ABSENT for line in untimed):
        ratio = means[0] / means[1]
        rest = ratio * sum(seconds(line.ours) for line in untimed)
        return Total(baseline + rest, ours, [(b - ratio * o, 0) for b, o in sample], spread)
    baseline += means[0] * sum(not line.baseline for line in lines)
    ours += means[1] * sum(not line.ours for line in lines)
    return Total(baseline, ours, [(b, 0 if ours_known else o) for b, o in sample], spread)


def margin(totals: Iterable[Total], of_baseline: float, of_ours: float) -> float:
    """Half of a 95% interval for a weighted sum of the two builds' totals, by Welch and Satterthwaite."""
    variances = [
        (t.spread * statistics.variance(b * of_baseline + o * of_ours for b, o in t.sample), len(t.sample))
        for t in totals
        if t.sample
    ]
    if not (variance := sum(part for part, _ in variances)):
        return 0
    freedom = variance**2 / sum(part**2 / (size - 1) for part, size in variances)
    return (1.96 + 2.37 / freedom + 2.82 / freedom**2 + 5.55 / freedom**3) * math.sqrt(variance)


def report(lines: Sequence[Line], pruned: Collection[str]) -> str:
    kinds: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        kinds[line.kind].append(line)
    totals = {kind: total_of(members, kind not in pruned) for kind, members in kinds.items()}
    text = [f"{'CPU-minutes':40} files  timed  baseline  gpuwheel"]
    for kind, total in totals.items():
        counts = f"{len(kinds[kind]):5} {sum(line.timed for line in kinds[kind]):6}"
        text.append(f"{kind:40} {counts} {total.baseline / 60:9.1f} {total.ours / 60:9.1f}")
    extra = totals.pop(EXTRA, None)
    parts = totals.values()
    baseline, ours = sum(total.baseline for total in parts), sum(total.ours for total in parts)
    ratio = baseline / ours
    saved = sum(totals[kind].baseline - totals[kind].ours for kind in pruned)
    text += [
        f"baseline: {baseline / 60:.1f} ± {margin(parts, 1, 0) / 60:.1f} (95%)",
        f"gpuwheel: {ours / 60:.1f} ± {margin(parts, 0, 1) / 60:.1f}",
        f"ratio: {ratio:.2f} ± {margin(parts, 1, -ratio) / ours:.2f}",
    ]
    text += [f"with pruned files at the baseline's cost: {baseline / (ours + saved):.2f}"] if pruned else []
    text += [f"with the {EXTRA}: {baseline / (ours + extra.ours):.2f}"] if extra else []
    return "\n".join(text)
