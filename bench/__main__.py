"""`python -m bench`: runs the product beside its peers, and prints the results as Markdown."""

import resource
import signal
import sys
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import click
import uvloop

from bench.lab import Lab, open_lab
from bench.report import Report, markdown
from bench.rows import (
    delivery,
    experiments,
    importing,
    neighbour,
    pages,
    recovery,
    replicas,
    scale,
    search,
    stalls,
    streaming,
    transcript,
    turns,
    usage,
)

# A row that yields sets up its servers and data once, and gives a report for each of `Lab.repeats`.
# A row that returns its report is run anew for each.
ROWS: dict[str, Callable[[Lab], AsyncIterator[Report] | Awaitable[Report]]] = {
    "page": pages.message_page,
    "transcript": transcript.console_transcript,
    "fan-out": delivery.fan_out,
    "idle": delivery.idle_subscribers,
    "turns": turns.whole_turns,
    "real-turns": turns.real_turns,
    "stored": turns.stored_bytes,
    "guards": turns.guarded_turns,
    "first-delta": turns.first_delta,
    "streaming": streaming.streaming_replies,
    "recovery": recovery.after_a_kill,
    "replay": scale.replay,
    "rare-word": scale.rare_word,
    "replicas": replicas.two_processes,
    "scale": scale.at_scale,
    "stalls": stalls.longest_stalls,
    "neighbour": neighbour.beside_an_abuser,
    "experiment": experiments.beside_an_experiment,
    "usage": usage.monthly_usage,
    "long-session": pages.long_session,
    "import": importing.import_growth,
    "search-latency": search.search_latency,
    "search-quality": search.search_quality,
}


async def run_row(lab: Lab, name: str) -> None:
    reports: list[Report] = []
    while len(reports) < lab.repeats:
        async with lab.row(name):
            row = ROWS[name](lab)
            reports += [report async for report in row] if isinstance(row, AsyncIterator) else [await row]
    print(markdown(reports), flush=True)


@click.command(epilog=f"Rows: {', '.join(ROWS)}.")
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("--quick", is_flag=True, help="Small sizes, to see that a row works. The figures mean little.")
@click.option("--no-peers", is_flag=True, help="Measure only gql-server, and the baseline.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Measure this many times, and give the medians.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    help="The command of another installed gql-server, such as the last release, to run as one more peer.",
)
@click.option("--profile", type=click.Path(path_type=Path), help="Write py-spy's folded stacks into this directory.")
@click.option("--beir", type=click.Path(exists=True, path_type=Path), help="A test collection, for search-quality.")
def main(
    rows: tuple[str, ...],
    quick: bool,
    no_peers: bool,
    repeat: int,
    baseline: Path | None,
    profile: Path | None,
    beir: Path | None,
) -> None:
    """Run the given rows of the benchmark, or all. Exits with 1 if a row broke, not if it missed its target."""
    if "search-quality" in rows and not beir:
        raise click.UsageError("search-quality needs --beir FOLDER.")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # So that the servers are stopped, and the data removed.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    broken = []
    with open_lab(quick=quick, with_peers=not no_peers, profiles=profile) as lab:
        print(lab.description(), end="\n\n", flush=True)
        lab.collection, lab.baseline, lab.repeats = beir, baseline, repeat
        for name in rows or [name for name in ROWS if beir or name != "search-quality"]:
            started = time.monotonic()
            try:
                uvloop.run(run_row(lab, name))
            except Exception:
                traceback.print_exc()
                broken.append(name)
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    if broken:
        raise SystemExit(f"These rows broke: {', '.join(broken)}")


if __name__ == "__main__":
    main()
