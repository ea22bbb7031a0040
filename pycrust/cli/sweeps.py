"""The options that the experiment commands share, and the sweep that they drive."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from pycrust.cli.inputs import Share
from pycrust.cli.results import write_results
from pycrust.cli.terminal import Terminal, aligned
from pycrust.data.samples import Reading
from pycrust.optional import require
from pycrust.selection.run import usable_cores

if TYPE_CHECKING:
    from pycrust.experiments.sweep import Job, Trial

SHARE = Share(0, 1)
_BAR = 1000  # steps of the progress bar

DEVICE = click.option("--device", default="auto", metavar="NAME", help="[default: cuda, if any]")
QUIET = click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")


class Several(click.Option):
    """An option that takes a list: with commas, or by being repeated."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.update(multiple=True, show_default=True)
        super().__init__(*args, **options)

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        parts = [part.strip() for given in value for part in str(given).split(",")]
        return super().type_cast_value(ctx, parts)


_SHARED = [
    click.option("--seeds", type=click.IntRange(1, 1000), default=1, help="How many seeds to run."),
    click.option("--seed", type=click.IntRange(0, 2**31), default=0, help="The first of them."),
    click.option(
        "-o",
        "--output",
        type=click.Path(file_okay=False, path_type=Path),
        help="A folder for the results. A sweep that is already there is resumed.",
    ),
    click.option("-j", "--jobs", type=click.IntRange(1), help="Processes.  [default: one a core]"),
    DEVICE,
    QUIET,
]


def sweep_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that `Sweep` takes."""
    for option in reversed(_SHARED):
        command = option(command)
    return command


def usable_device(name: str) -> str:
    """The device that `name` stands for, with torch held to the cores that may be used."""
    torch = require("torch", "experiments")
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # it ignores a quota
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        raise ValueError(f"--device {name} cannot be used: {error}") from None
    return name


def open_terminal(quiet: bool) -> tuple[Terminal, Reading]:
    """A terminal that closes with the command, and a way of reading that reports to it."""
    terminal = Terminal(quiet)
    click.get_current_context().call_on_close(terminal.close)
    return terminal, Reading(note=terminal.note, progress=partial(terminal.progress, "Reading"))


@dataclass
class Sweep:
    """The user's choice of seeds, processes and output."""

    seeds: int
    seed: int
    output: Path | None
    jobs: int | None
    device: str
    quiet: bool

    def __post_init__(self) -> None:
        self.device = usable_device(self.device)
        self.terminal, self.reading = open_terminal(self.quiet)
        if self.output:
            from pycrust.experiments.plots import figures

            figures()

    def run(self, trial: Trial, fixed: Job, axes: Mapping[str, Iterable[Any]]) -> list[Job]:
        """Every combination of `axes` and the seeds, each with the `fixed` entries and results."""
        from pycrust.experiments import sweep

        seeds = range(self.seed, self.seed + self.seeds)
        jobs = [fixed | job for job in sweep.grid(**axes, seed=seeds)]
        stage = f"{len(jobs)} run" + "s" * (len(jobs) > 1)
        with tempfile.TemporaryDirectory() as scratch:
            runs = sweep.sweep(
                trial,
                jobs,
                sweep.claim(self.output) if self.output else Path(scratch),
                processes=self.jobs or (None if self.device == "cpu" else 1),
                report=lambda share: self.terminal.progress(stage, round(share * _BAR), _BAR),
            )
        self.terminal.close()
        return runs

    def present(self, runs: list[Job], keys: Sequence[str], scores: Sequence[str]) -> None:
        """Print the table, and write results.json and, with one line a run, results.csv."""
        from pycrust.experiments import sweep, tables

        if self.output:
            sweep.write_json(self.output / "results.json", {"runs": runs})
            names = [name for name, value in runs[0].items() if not isinstance(value, list | dict)]
            cells = {
                name: ["" if run[name] is None else run[name] for run in runs] for name in names
            }
            columns = {name: np.array(values) for name, values in cells.items()}
            write_results(self.output / "results.csv", columns, {})
        click.echo("\n".join(aligned(tables.summary(runs, keys, scores))))
