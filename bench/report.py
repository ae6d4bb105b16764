"""A row's results as Markdown."""

import math
from dataclasses import dataclass, field
from typing import Literal

from bench.meter import Sample

Cell = str | float


class WrongAnswer(Exception):
    """A server did not do the work that it was timed for."""


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise WrongAnswer(f"{what}: expected {expected!r:.600}, got {actual!r:.600}")


@dataclass
class Report:
    title: str
    results: list[dict[str, Cell]] = field(default_factory=list)
    targets: list[dict[str, Cell]] = field(default_factory=list)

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

    def target(self, what: str, measured: float, bound: Literal["at least", "at most"], limit: float) -> None:
        met = measured >= limit if bound == "at least" else measured <= limit
        verdict = "met" if met else "**missed**"
        self.targets.append({"": what, "measured": measured, "target": f"{bound} {limit:.3g}", "result": verdict})

    def faster(self, ours: Sample, peer: str, theirs: Sample, times: float | None) -> None:
        ratios = {
            f"throughput ÷ {peer}'s": ours.rate / theirs.rate,
            f"{peer}'s server CPU ÷ ours": theirs.server_cpu_each / ours.server_cpu_each,
        }
        for what, ratio in ratios.items():
            if times is None:
                self.targets.append({"": what, "measured": ratio, "target": "none", "result": ""})
            else:
                self.target(what, ratio, "at least", times)

    def markdown(self) -> str:
        return "\n".join([f"## {self.title}\n", *map(_table, filter(None, [self.results, self.targets]))])


def _table(rows: list[dict[str, Cell]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *([_text(cell) for cell in row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if cell == int(cell):
        return f"{cell:,.0f}"
    return f"{cell:,.{max(0, 2 - math.floor(math.log10(abs(cell))))}f}"
