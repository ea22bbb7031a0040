"""`pycrust select`: pick k samples from a file or a folder of images."""

import time
from pathlib import Path
from typing import Any

import click

import pycrust
from pycrust._common.labels import encode
from pycrust.cli.budget import parse_budget, resolve_budget
from pycrust.cli.inputs import OUTPUT, Input, choice, input_options
from pycrust.cli.results import identify, inert, print_lines, write_results
from pycrust.cli.terminal import counted


@click.command("select", short_help="Pick k samples from a file or a folder of images.")
@click.option("-k", "count", required=True, metavar="K", help="600, 10%, 60/class or cat=5,dog=9.")
@click.option("-o", "--output", type=OUTPUT, help="Write picks and weights: .csv, .npz or .json.")
@click.option(
    "--method",
    type=choice("auto", "robust", "medoids", "central", "random"),
    default="auto",
    help="[default: auto, which is robust with labels and medoids without]",
)
@click.option(
    "--solver", type=choice("auto", "exact", "approximate"), default="auto", show_default=True
)
@click.option(
    "--metric",
    type=choice("euclidean", "sqeuclidean", "cosine", "precomputed"),
    default="euclidean",
    show_default=True,
)
@click.option("--by-class/--no-by-class", default=True, help="Solve each class alone (default).")
@click.option("--no-labels", is_flag=True, help="Do not take sub-folders as classes.")
@click.option("--weights", "--sample-weight", metavar="SOURCE", help="How much each sample counts.")
@click.option("--keep", metavar="LIST", help="Earlier picks to add to: a file, or 3,17,42.")
@click.option("--refine", is_flag=True, help="Improve the picks by swaps.")
@click.option("-0", "--null", is_flag=True, help="End lines with NUL, for xargs -0.")
@input_options
def command(
    *,
    count: str,
    output: Path | None,
    method: Any,
    solver: Any,
    metric: Any,
    by_class: bool,
    no_labels: bool,
    weights: str | None,
    keep: str | None,
    refine: bool,
    null: bool,
    **shared: Any,
) -> None:
    """Pick the K samples that best stand for INPUT, and print their indices, counted from 0.

    INPUT is a .npy, .npz, .safetensors, .csv or .tsv file with one sample a row. For a folder of
    images, with one sub-folder a class or none, the picks are printed as paths. INPUT may also
    be a public data set: a folder of MSTAR chips, or a name such as torchvision:cifar10.

    \b
    pycrust select features.npy -k 600
    pycrust select table.csv -k 10% --labels species -o picks.csv
    pycrust select photos/ -k 20/class
    """
    budget, given = parse_budget(count), Input(**shared)
    if no_labels and given.labels:
        raise click.UsageError("--labels and --no-labels contradict each other")
    given.check_outputs([output], weights, keep)
    started = time.perf_counter()
    samples = given.load(weights=weights, folder_classes=not no_labels)
    labels = samples.extras.get("labels")
    kept = None
    if keep:
        from pycrust.data.keeping import read_keep

        kept = read_keep(keep, samples, given.reading, inert)
    picks = pycrust.select(
        samples.features,
        resolve_budget(budget, labels, samples.extras.get("weights")),
        labels=None if labels is None else encode(labels),
        method=method,
        solver=solver,
        metric=metric,
        by_class=by_class,
        sample_weight=samples.extras.get("weights"),
        keep=kept,
        refine=refine,
        **given.engine_options(samples, "Selecting"),
    )
    given.terminal.close()

    columns = identify(samples, picks.indices)
    if output is None:
        lines = list(map(str, columns.get("path", picks.indices).tolist()))
        if not null and (broken := next((line for line in lines if "\n" in line), None)):
            raise ValueError(f"the path {broken!r} holds a line break: pass --null or --output")
        print_lines(lines, "\0" if null else "\n")
    else:
        if labels is not None:
            columns["label"] = labels[picks.indices]
        facts = {"method": picks.method, "solver": picks.solver, "cost": float(picks.cost)}
        write_results(output, {**columns, "weight": picks.weights}, facts)
    rows, width = samples.features.shape
    given.terminal.tell(
        f"Picked {len(picks.indices):,} of {rows:,} samples with {width:,} features in "
        f"{time.perf_counter() - started:.2f} s ({picks.method}, {picks.solver}, "
        f"cost {picks.cost:.4g})."
    )
    if picks.method == "robust":
        given.terminal.tell(f"Set aside {counted(picks.doubted, 'sample')} as doubtful.")
