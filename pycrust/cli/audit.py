"""`pycrust audit`: list the samples whose labels are probably wrong."""

import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np

import pycrust
from pycrust._common.labels import encode
from pycrust.atomic import replacing
from pycrust.cli.findings import Findings
from pycrust.cli.inputs import OUTPUT, Input, choice, input_options
from pycrust.cli.results import as_csv, identify, print_lines, write_results
from pycrust.cli.terminal import aligned, counted, printable

_CLASSES_SHOWN = 20


@click.command("audit", short_help="List the samples whose labels are probably wrong.")
@click.option("--report", type=OUTPUT, help="Also write an HTML report, with thumbnails of images.")
@click.option("-o", "--output", type=OUTPUT, help="Write the list to a .csv, .npz or .json file.")
@click.option("--top", type=click.IntRange(0), metavar="N", help="List only the N most suspect.")
@click.option(
    "--metric", type=choice("euclidean", "sqeuclidean", "cosine"), help="How to find neighbours."
)
@input_options
def command(
    *, report: Path | None, output: Path | None, top: int | None, metric: str | None, **shared: Any
) -> None:
    """List the samples of INPUT whose labels are probably wrong, the most suspect first.

    Each comes with its given label, its likely label and the trust in the given one, from 0 to 1.
    The estimated share of wrong labels in each class goes to standard error, with the numbers of
    near copies and outliers. INPUT is what `pycrust select` takes.

    \b
    pycrust audit table.csv --labels species --top 20
    pycrust audit photos/ --report audit.html
    """
    given = Input(**shared)
    if output and output.suffix.lower() in (".html", ".htm"):
        raise click.UsageError(f"--output writes the list; for a page, pass --report {output}")
    given.check_outputs([output, report])
    samples = given.load(need_labels=True)
    labels = samples.extras["labels"]
    options = given.engine_options(samples, "Auditing")
    if metric:
        options["metric"] = metric
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        audit = pycrust.audit_labels(samples.features, encode(labels), **options)
    given.terminal.close()
    cautions = [f"Warning: {warning.message}." for warning in caught]
    findings = Findings(given.source.resolve().name, samples, audit)

    if report:
        from pycrust.cli.report import render

        with replacing(report) as temporary:
            temporary.write_text(render(findings, cautions), encoding="utf-8")
    rows = audit.suspects[:top]
    columns = identify(samples, rows) | {
        "given": labels[rows],
        "likely": np.asarray(audit.likely)[rows],
        "trust": audit.trust[rows].astype(np.float64).round(4),
    }
    if output:
        facts = {
            "samples": len(labels),
            "noise_rates": {str(entry.label): entry.noise for entry in findings.classes},
            "duplicate_groups": len(audit.duplicates),
            "duplicates": [group.tolist() for group in audit.duplicates],
            "outlier_count": len(audit.outliers),
            "outliers": audit.outliers.tolist(),
        }
        write_results(output, columns, facts)
    else:
        print_lines([as_csv(columns)], end="")
    for line in _summary(findings):
        given.terminal.tell(line)
    for line in cautions:
        given.terminal.note(line)


def _summary(findings: Findings) -> list[str]:
    table = [["Class", "Samples", "Suspects", "Est. noise"]] + [
        [printable(str(c.label))[:40], f"{c.samples:,}", f"{c.suspects:,}", f"{c.noise:.1%}"]
        for c in findings.classes[:_CLASSES_SHOWN]
    ]
    rest = len(findings.classes) - _CLASSES_SHOWN
    groups, outliers = len(findings.audit.duplicates), len(findings.audit.outliers)
    return [
        *aligned(table),
        *([f"and {rest:,} cleaner classes, which -o FILE.json lists"] if rest > 0 else []),
        f"{len(findings.audit.suspects):,} of {len(findings.labels):,} samples are suspect; about "
        f"{findings.noise:.1%} of the labels are wrong.",
        f"Found {counted(groups, 'group')} of near copies and {counted(outliers, 'outlier')}"
        + (", which -o FILE.json lists." if groups or outliers else "."),
    ]
