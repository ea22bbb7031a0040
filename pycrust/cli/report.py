"""The audit as one HTML page that needs no other file, no script and no network."""

import html
import os
from collections.abc import Iterable
from importlib import resources

from pycrust.cli.findings import ClassFinding, Findings
from pycrust.cli.terminal import printable
from pycrust.cli.thumbnails import thumbnails

MOST_SUSPECTS, MOST_CLASSES, MOST_PICTURE_BYTES = 300, 200, 4_000_000
_OPEN_CLASSES = 12


def render(findings: Findings, cautions: Iterable[str] = ()) -> str:
    """The page. Its size is bounded, however many samples, suspects and classes there are."""
    style = resources.files("pycrust.cli").joinpath("report.css").read_text(encoding="utf-8")
    figures = {
        "samples": f"{len(findings.labels):,}",
        "classes": f"{len(findings.classes):,}",
        "suspect labels": f"{len(findings.audit.suspects):,}",
        "estimated noise": f"{findings.noise:.1%}",
        "groups of near copies": f"{len(findings.audit.duplicates):,}",
        "outliers": f"{len(findings.audit.outliers):,}",
    }
    tiles = "".join(
        f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items()
    )
    notes = "".join(f'<p class="caution">{html.escape(text)}</p>' for text in cautions)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Label audit of {_text(findings.title)}</title>
<style>{style}</style>
</head>
<body>
<header><p>Label audit</p><h1>{_text(findings.title)}</h1></header>
<main>
{notes}<dl class="figures">{tiles}</dl>
<section><h2>Estimated noise by class</h2>{_classes(findings.classes)}</section>
<section><h2>Suspect samples</h2>{_suspects(findings)}</section>
</main>
<footer>Made by <code>pycrust audit</code>. Each label is judged by the samples that resemble it, so
an unusual sample with the right label can be listed too. Look before you relabel.</footer>
</body>
</html>
"""


def _text(value: object, most: int = 80) -> str:
    text = printable(str(value))
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-most // 2 :]}"
    return html.escape(text)


def _table(headings: str, rows: list[str], kind: str) -> str:
    body = "\n".join(rows)
    return f'<table class="{kind}"><thead><tr>{headings}</tr></thead><tbody>{body}</tbody></table>'


def _classes(classes: list[ClassFinding]) -> str:
    headings = (
        '<th>Class</th><th class="number">Samples</th><th class="number">Suspects</th>'
        '<th>Noise</th><th class="wide">Suspects are most often</th>'
    )
    scale = max(classes[0].noise, 0.1)
    rows = []
    for entry in classes[:MOST_CLASSES]:
        confusion = ""
        if entry.confusion:
            confusion = (
                f"<bdi>{_text(entry.confusion[0])}</bdi> <small>×{entry.confusion[1]:,}</small>"
            )
        rows.append(
            f'<tr><td>{_text(entry.label)}</td><td class="number">{entry.samples:,}</td>'
            f'<td class="number">{entry.suspects:,}</td><td><div class="rate">'
            f'<span>{entry.noise:.1%}</span><i><b style="width:{entry.noise / scale:.0%}"></b></i>'
            f'</div></td><td class="wide">{confusion}</td></tr>'
        )
    page = _table(headings, rows[:_OPEN_CLASSES], "classes")
    if len(rows) > _OPEN_CLASSES:
        page += (
            f"<details><summary>{len(rows) - _OPEN_CLASSES:,} more classes</summary>"
            f"{_table(headings, rows[_OPEN_CLASSES:], 'classes')}</details>"
        )
    if len(classes) > len(rows):
        page += f"<p>The {len(classes) - len(rows):,} cleanest classes are not shown.</p>"
    return page


def _suspects(findings: Findings) -> str:
    suspects = findings.audit.suspects
    if len(suspects) == 0:
        return "<p>No label stands out as wrong.</p>"
    pictures, entries, size = findings.samples.pictures, [], 0
    thumbnail = None if pictures is None else thumbnails(pictures)
    for rank, row in enumerate(suspects[:MOST_SUSPECTS].tolist(), 1):
        given, likely = _text(findings.labels[row]), _text(findings.likely[row])
        name, trust = _name(findings, row), f"{findings.audit.trust[row]:.2f}"
        if thumbnail is None:
            entries.append(
                f'<tr><td class="number wide">{rank}</td><td>{name}</td>'
                f'<td class="given">{given}</td><td class="likely">{likely}</td>'
                f'<td class="number">{trust}</td></tr>'
            )
            continue
        entries.append(
            f'<li><img alt="{name}" src="{thumbnail(row)}"><dl>'
            f'<dt>Given</dt><dd class="given">{given}</dd>'
            f'<dt>Likely</dt><dd class="likely">{likely}</dd>'
            f"<dt>Trust</dt><dd>{trust}</dd></dl><p>{name.replace('/', '/<wbr>')}</p></li>"
        )
        size += len(entries[-1])
        if size > MOST_PICTURE_BYTES:
            break
    lead = "The most suspect come first. Trust in the given label runs from 0 to 1."
    if len(entries) < len(suspects):
        lead += f" These are {len(entries):,} of {len(suspects):,}; the command lists them all."
    if pictures is not None:
        return f'<p>{lead}</p><ol class="cards">' + "\n".join(entries) + "</ol>"
    headings = (
        '<th class="number wide">#</th><th>Sample</th><th>Given</th><th>Likely</th>'
        '<th class="number">Trust</th>'
    )
    return f"<p>{lead}</p>{_table(headings, entries, 'suspects')}"


def _name(findings: Findings, row: int) -> str:
    names, lines = findings.samples.names, findings.samples.lines
    if names is None:
        return f"index&nbsp;{row}" if lines is None else f"line {lines[row]} (index&nbsp;{row})"
    if findings.samples.name_title == "path":
        return _text("/".join(names[row].split(os.sep)[-2:]))
    return f"{_text(names[row])} (index&nbsp;{row})"
