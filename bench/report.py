"""A row's results as Markdown."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bench.meter import Sample

Cell = str | float


class WrongAnswer(Exception):
    """A server did not do the work that it was timed for."""


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise WrongAnswer(f"{what}: expected {expected!r:.600}, got {actual!r:.600}")


@dataclass(frozen=True)
class Target:
    bound: Literal["at least", "at most"]
    limit: float

    def verdict(self, measured: float) -> str:
        met = measured >= self.limit if self.bound == "at least" else measured <= self.limit
        return f"{self.bound} {self.limit:.3g}: {'met' if met else '**missed**'}"


@dataclass
class Report:
    """The results of one repeat of a row."""

    title: str
    results: list[dict[str, Cell]] = field(default_factory=list)
    figures: dict[str, tuple[float, Target | None]] = field(default_factory=dict)

    def add(self, name: str, sample: Sample, **more: Cell) -> None:
        self.results.append(
            {
                "": name,
                "per second": sample.rate,
                "p50 ms": sample.percentile(50) * 1e3,
                "p99 ms": sample.percentile(99) * 1e3,
                "server CPU µs each": sample.server_cpu_each * 1e6,
                "Postgres CPU µs each": sample.postgres_cpu / sample.count * 1e6,
                "server MB": sample.memory / 1e6,
                **{key.replace("_", " "): value for key, value in more.items()},
            }
        )

    def figure(self, what: str, measured: float) -> None:
        self.figures[what] = measured, None

    def target(self, what: str, measured: float, bound: Literal["at least", "at most"], limit: float) -> None:
        self.figures[what] = measured, Target(bound, limit)

    def faster(self, ours: Sample, peer: str, theirs: Sample, times: float | None) -> None:
        target = Target("at least", times) if times else None
        self.figures[f"throughput ÷ {peer}'s"] = ours.rate / theirs.rate, target
        self.figure(f"{peer}'s server CPU ÷ ours", theirs.server_cpu_each / ours.server_cpu_each)

    def sooner(self, ours: Sample, peer: str, theirs: Sample, share: float | None, rank: int = 50) -> None:
        target = Target("at most", share) if share else None
        self.figures[f"p{rank} ÷ {peer}'s"] = ours.percentile(rank) / theirs.percentile(rank), target


def markdown(repeats: Sequence[Report]) -> str:
    """Each number is the median of the repeats. Figures also show their range, and are judged by the median."""
    results = [
        {column: _median([row[column] for row in rows]) for column in rows[0]}
        for rows in zip(*(report.results for report in repeats), strict=True)
    ]
    figures: list[dict[str, Cell]] = []
    for what, (_, target) in repeats[0].figures.items():
        values = [report.figures[what][0] for report in repeats]
        median = statistics.median(values)
        spread = f" ({_text(min(values))}\N{EN DASH}{_text(max(values))})" if len(values) > 1 else ""
        figures.append(
            {"": what, "measured": _text(median) + spread, "target": target.verdict(median) if target else ""}
        )
    return "\n".join([f"## {repeats[0].title}\n", *map(_table, filter(None, [results, figures]))])


def _median(cells: list[Cell]) -> Cell:
    numbers = [cell for cell in cells if not isinstance(cell, str)]
    return statistics.median(numbers) if numbers else cells[0]


def _table(rows: list[dict[str, Cell]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *([_text(cell) for cell in row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if cell == int(cell):
        return f"{cell:,.0f}"
    return f"{cell:,.{max(0, 2 - math.floor(math.log10(abs(cell))))}f}"
