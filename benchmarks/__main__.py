"""The command line: `python -m benchmarks --help`."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from benchmarks import BenchmarkError, report, scenarios, server
from benchmarks.bed.hosts import Bed
from benchmarks.datasets import MiB
from benchmarks.session import Session, exclusive
from benchmarks.simulation import crowds

Handler = Callable[..., None]
INPUT = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)


def options(*declared: Callable[[Handler], Handler]) -> Callable[[Handler], Handler]:
    def apply(handler: Handler) -> Handler:
        for option in reversed(declared):
            handler = option(handler)
        return handler

    return apply


bed_options = options(
    click.option(
        "--bed", "name", default="sluice", envvar="BENCHMARK_BED", help="Beds of different names coexist."
    ),
    click.option(
        "--directory",
        type=DIRECTORY,
        default="/var/lib",
        envvar="BENCHMARK_DIRECTORY",
        help="Holds the bed; on a real disk.",
    ),
)
session_options = options(
    click.option("--only", default="", metavar="TOOL,...", help="Run only these rows of each scenario."),
    click.option("--repeat", type=click.IntRange(1), default=3, help="Trials of each row."),
    click.option(
        "--once-over",
        type=POSITIVE,
        default=float("inf"),
        metavar="SECONDS",
        help="Do not repeat a slower row.",
    ),
    click.option(
        "--scale", type=POSITIVE, default=1.0, help="Multiplies one file's size, or many files' number."
    ),
    click.option("--seed", default=1, help="Draws the files' sizes and contents."),
    click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A setting for Sluice."),
    click.option("--config", type=INPUT, help="A file of settings for Sluice."),
    click.option(
        "--peers", type=DIRECTORY, multiple=True, envvar="BENCHMARK_PEERS", help="Searched before PATH."
    ),
    click.option("--timeout", type=POSITIVE, default=1800.0, help="Seconds after which a trial fails."),
    click.option("--json", type=OUTPUT, help="Save every figure."),
    click.option("--chart", type=OUTPUT, help="Draw a .png, .svg or .pdf."),
)
warming_option = click.option(
    "--warm-memory/--no-warm-memory", default=True, help="Touch free memory before each trial."
)
sweep_options = options(
    click.option(
        "--vary", "variations", multiple=True, metavar="KEY=A,B,...", help="Values of a setting to try."
    ),
    click.option("--grid", "grid_file", type=INPUT, help="A config file whose values are lists to try."),
)


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
def cli() -> None:
    """Time Sluice beside other transfer tools, checking every byte."""


@cli.command("list")
@click.argument("patterns", nargs=-1)
def list_scenarios(patterns: tuple[str, ...]) -> None:
    """Show scenarios and their targets."""
    rows = [
        [
            s.name,
            str(s.data.files),
            f"{s.data.size / MiB:.5g}",
            "; ".join(target.text for target in s.targets),
        ]
        for s in scenarios.select(patterns or ["*"])
    ]
    print(report.table(["Scenario", "Files", "MiB", "Targets"], rows))


@cli.command("bed")
@click.argument("action", type=click.Choice(["up", "down"]))
@bed_options
def manage_bed(action: str, name: str, directory: Path) -> None:
    """Keep a test bed and its data between runs, or remove them."""
    bed = Bed(name, directory)
    with exclusive(bed):
        if action == "down":
            bed.down()
        elif not bed.is_up:
            bed.up()
    print(f"{bed.root} is {action}")


@cli.command()
@click.argument("patterns", nargs=-1, required=True)
@options(bed_options, session_options, warming_option)
def run(patterns: tuple[str, ...], name: str, directory: Path, **chosen: Any) -> None:
    """Run scenarios on the test bed. A pattern is a name, a group or a glob."""
    sys.exit(not Session(**chosen).run_on_bed(Bed(name, directory), scenarios.select(patterns)))


@cli.command()
@click.argument("patterns", nargs=-1, required=True)
@options(sweep_options, bed_options, session_options, warming_option)
def sweep(patterns: tuple[str, ...], name: str, directory: Path, **chosen: Any) -> None:
    """Try values of settings on the test bed, and print the fastest as TOML."""
    session = Session(**chosen)
    if not session.grid:
        raise BenchmarkError("say what to sweep, such as --vary limits.streams_per_host=4,16")
    sys.exit(not session.run_on_bed(Bed(name, directory), scenarios.select(patterns)))


@cli.command("server")
@click.argument("url", required=False)
@click.option("--expect", type=INPUT, help="A local copy of the file at URL.")
@click.option("--write-to", metavar="URL", help="Also time uploads, into new subdirectories of this one.")
@click.option("--directory", type=DIRECTORY, default=tempfile.gettempdir(), help="Where downloads land.")
@options(sweep_options, session_options)
def own_server(
    url: str | None, expect: Path | None, write_to: str | None, directory: Path, **chosen: Any
) -> None:
    """Time downloads of the file at URL from your own server. Needs no root."""
    session = Session(**chosen)
    planned = session.plan(server.scenarios(url, write_to))
    with tempfile.TemporaryDirectory(dir=directory) as work:
        trials = server.ServerTrials(Path(work), session.toolbox, expect)
        if write_to:
            print(
                f"Uploads stay in {write_to.rstrip('/')}/{trials.prefix}-* until you remove them.",
                file=sys.stderr,
            )
        sys.exit(not session.run(planned, trials, session.toolbox))


@cli.command()
@click.argument("before", type=INPUT)
@click.argument("after", type=INPUT)
def compare(before: Path, after: Path) -> None:
    """Set two runs that --json saved side by side."""
    print(report.compare(report.load(before), report.load(after)))


@cli.command()
@click.argument("names", nargs=-1, type=click.Choice(list(crowds.CROWDS)), metavar="[CROWD]...")
@click.option("--seed", default=1, help="Draws the jobs' starts and waits.")
def simulate(names: tuple[str, ...], seed: int) -> None:
    """Run the engine's policies for a crowd of jobs, against a model of a server. Needs no root."""
    print(crowds.table(names, seed))


def main() -> None:
    os.umask(0o022)  # the bed's accounts read what root writes
    # Clients have sessions of their own, so we must live to end them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli(prog_name="python -m benchmarks")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
