"""Summarise a sweep's runs over their seeds."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

Runs = Sequence[Mapping[str, Any]]


def grouped(runs: Runs, keys: Sequence[str]) -> dict[tuple[Any, ...], Runs]:
    """The runs that agree on `keys`, in order of first appearance."""
    groups: dict[tuple[Any, ...], Any] = {}
    for run in runs:
        groups.setdefault(tuple(run[key] for key in keys), []).append(run)
    return groups


def summary(runs: Runs, keys: Sequence[str], scores: Sequence[str]) -> list[list[str]]:
    """A header, then each group's keys and size, and each score's mean ± standard deviation."""
    rows = [[name.replace("_", " ").capitalize() for name in (*keys, "runs", *scores)]]
    for values, group in grouped(runs, keys).items():
        cells = [_spread([run[score] for run in group]) for score in scores]
        rows.append([*map(str, values), str(len(group)), *cells])
    return rows


def _spread(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    spread = f" ± {statistics.stdev(known):.3f}" if len(known) > 1 else ""
    return f"{statistics.fmean(known):.3f}{spread}"
