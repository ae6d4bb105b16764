"""`python -m bench`: runs the product beside its peers, and prints the results as Markdown."""

import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import click
import uvloop

from bench.lab import Lab, open_lab
from bench.rows import delivery, importing, pages, scale, search, streaming, turns, usage

ROWS = {
    "page": pages.message_page,
    "fan-out": delivery.fan_out,
    "idle": delivery.idle_subscribers,
    "turns": turns.whole_turns,
    "first-delta": turns.first_delta,
    "streaming": streaming.streaming_replies,
    "scale": scale.at_scale,
    "usage": usage.monthly_usage,
    "long-session": pages.long_session,
    "import": importing.import_growth,
    "search-latency": search.search_latency,
    "search-quality": search.search_quality,
}


async def run_row(lab: Lab, name: str) -> None:
    async with lab.row(name):
        report = await ROWS[name](lab)
    print(report.markdown(), flush=True)


@click.command(epilog=f"Rows: {', '.join(ROWS)}.")
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("--quick", is_flag=True, help="Small sizes, to see that a row works. The figures mean little.")
@click.option("--no-peers", is_flag=True, help="Measure only gql-server.")
@click.option("--profile", type=click.Path(path_type=Path), help="Write py-spy's folded stacks into this directory.")
@click.option("--beir", type=click.Path(exists=True, path_type=Path), help="A test collection, for search-quality.")
def main(rows: tuple[str, ...], quick: bool, no_peers: bool, profile: Path | None, beir: Path | None) -> None:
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
        lab.collection = beir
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
