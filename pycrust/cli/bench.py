"""`pycrust bench`: time selection on this machine, stage by stage and beside its peers."""

import json
import platform
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

import pycrust
from pycrust._common.labels import encode
from pycrust.cli.budget import parse_budget, resolve_budget
from pycrust.cli.inputs import Input, choice, input_options
from pycrust.cli.terminal import aligned
from pycrust.profiling.stages import Timing, stages, synthetic

_FORMAT_VERSION = 1


@click.command("bench", short_help="Time selection, stage by stage and beside other libraries.")
@click.option("-k", "count", default="5%", show_default=True, metavar="K", help="As for select.")
@click.option("--solver", type=choice("auto", "exact", "approximate"), default="auto")
@click.option("--peers/--no-peers", default=True, help="Time the installed peers too (default).")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@input_options
def command(*, count: str, solver: str, peers: bool, as_json: bool, **shared: Any) -> None:
    """Time the selection of K samples from INPUT, or from 20,000 made-up ones in ten classes."""
    budget = parse_budget(count)
    if shared["source"] is None:
        folder = click.get_current_context().with_resource(TemporaryDirectory())
        source, (x, y) = Path(folder, "made-up.npz"), synthetic()
        np.savez(source, x=x, y=y)
        shared |= {"source": source, "labels": "y"}
    given = Input(**shared)
    samples = given.load()
    labels, (rows, width) = samples.extras.get("labels"), samples.features.shape
    options = given.engine_options(samples, "Timing") | {"progress": None}
    machine = pycrust.info() | {"machine": platform.machine()}
    machine["threads"] = given.threads or machine["threads"]
    given.terminal.tell(
        f"Timing k={count} of {rows:,} samples with {width:,} features, on {machine['threads']} "
        f"threads with {machine['isa']}."
    )
    k = resolve_budget(budget, labels)
    classes = None if labels is None else encode(labels)
    timings = list(stages(samples.features, classes, k, solver=solver, peers=peers, **options))
    if as_json:
        job = {"rows": rows, "features": width, "k": count}
        report = {"format": _FORMAT_VERSION, "pycrust": machine, **job}
        click.echo(json.dumps(report | {"timings": list(map(asdict, timings))}, indent=1))
    else:
        click.echo("\n".join(_table(timings)))


def _table(timings: list[Timing]) -> list[str]:
    ours = next(timing.seconds for timing in timings if timing.cost is not None)
    rows = [["", "Time (ms)", "Peak (MB)", "Cost", "× pycrust"]]
    for timing in timings:
        seconds, peak, cost = timing.seconds, timing.peak_bytes, timing.cost
        rows.append(
            [
                timing.name,
                "" if seconds is None else f"{seconds * 1e3:,.1f}",
                "" if peak is None else f"{peak / 1e6:,.1f}",
                "" if cost is None else f"{cost:.5g}",
                f"{seconds / ours:.1f}" if seconds and ours and cost is not None else "",
            ]
        )
    notes = ["", *(timing.note for timing in timings)]
    return [f"{line}  {note}".rstrip() for line, note in zip(aligned(rows), notes, strict=True)]


_source = next(parameter for parameter in command.params if parameter.name == "source")
_source.required, _source.metavar = False, "[INPUT]"
