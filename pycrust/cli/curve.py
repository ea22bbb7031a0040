"""`pycrust curve`: measure how many samples are worth keeping."""

from pathlib import Path
from typing import Any

import click

import pycrust
from pycrust._common.labels import encode
from pycrust.atomic import replacing
from pycrust.cli.budget import parse_sizes
from pycrust.cli.inputs import OUTPUT, Input, choice, input_options
from pycrust.cli.results import as_csv, print_lines, write_results
from pycrust.cli.terminal import counted
from pycrust.selection.summary import COORDINATE_METRICS


@click.command("curve", short_help="Measure how many samples are worth keeping.")
@click.option("--plot", type=OUTPUT, help="Also draw the curve, as an .svg file.")
@click.option("-o", "--output", type=OUTPUT, help="Write the table to a .csv, .npz or .json file.")
@click.option("--sizes", metavar="LIST", help="The values of k, such as 100,500,25%.")
@click.option("--metric", type=choice(*COORDINATE_METRICS), default="euclidean", show_default=True)
@input_options
def command(
    *, plot: Path | None, output: Path | None, sizes: str | None, metric: str, **shared: Any
) -> None:
    """Print a linear head's held-out accuracy against k, for selected and for random samples.

    The smallest k that comes within a point of all the data goes to standard error. INPUT is what
    `pycrust select` takes.

    \b
    pycrust curve features.npy --labels y.npy --plot curve.svg
    pycrust curve table.csv --labels species --sizes 30,100,50%
    """
    wanted, given = None if sizes is None else parse_sizes(sizes), Input(**shared)
    if plot and plot.suffix.lower() != ".svg":
        raise click.UsageError(f"--plot draws SVG: name it {plot.with_suffix('.svg')}")
    if output and output.suffix.lower() in (".svg", ".npy"):
        raise click.UsageError("--output writes the table as .csv, .npz or .json; --plot draws it")
    given.check_outputs([output, plot])
    samples = given.load(need_labels=True)
    curve = pycrust.learning_curve(
        samples.features,
        encode(samples.extras["labels"]),
        sizes=wanted,
        metric=metric,
        **given.engine_options(samples, "Measuring"),
    )
    given.terminal.close()

    if plot:
        with replacing(plot) as temporary:
            temporary.write_text(curve.svg(), encoding="utf-8")
    columns = {
        "size": curve.sizes,
        "accuracy": curve.accuracy.round(4),
        "random": curve.random.round(4),
    }
    if output:
        write_results(output, columns, {"suggested": curve.suggested, "held_out": len(curve.test)})
    else:
        print_lines([as_csv(columns)], end="")
    reached = curve.accuracy[curve.sizes == curve.suggested][0]
    given.terminal.tell(
        f"k = {curve.suggested:,} comes within a point of all {len(curve.train):,} training "
        f"samples: {reached:.1%} against {curve.accuracy[-1]:.1%}, on "
        f"{counted(len(curve.test), 'held-out sample')} with trusted labels."
    )
    if (best := curve.accuracy.max()) > curve.accuracy[-1] + 0.01:
        size = curve.sizes[curve.accuracy.argmax()]
        given.terminal.tell(
            f"The picks beat all the data, and do best at k = {size:,}: {best:.1%}."
        )
