"""Read `-k` and `--sizes`: a count, a share, or counts by class."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

from pycrust.data.samples import Array, listing

Budget = int | float | dict[Any, int]


@dataclass(frozen=True)
class Each:
    """The same count from every class."""

    count: int


def parse_budget(text: str) -> Budget | Each:
    text = text.strip()
    if re.fullmatch(r"\d+(_\d{3})*", text):
        return int(text)
    if each := re.fullmatch(r"(\d+)\s*(?:/|per[ -])\s*class", text, re.IGNORECASE):
        return Each(int(each[1]))
    if share := re.fullmatch(r"(\d*\.\d+|\d+)\s*%|\d*\.\d+(?:e-\d+)?|\de-\d+", text):
        value = float(f"{share[1]}e-2") if share[1] else float(text)
        if 0 < value <= 1:
            return value
    elif re.fullmatch(r"(?:[^=]+=\s*\d+\s*(?:,|$))+", text):
        pairs = [(name.strip(), int(n)) for name, n in re.findall(r"([^=]+)=\s*(\d+)\s*,?", text)]
        if len(dict(pairs)) == len(pairs):
            return dict(pairs)
    raise click.BadParameter(
        "expected a count (600), a share up to 1 (0.1 or 10%), a count for every class (60/class) "
        f"or one for each class named (cat=20,dog=40), got {text!r}",
        param_hint="-k",
    )


def parse_sizes(text: str) -> list[int | float]:
    """Counts and shares, with commas between them."""
    parts = text.split(",")
    with suppress(click.BadParameter):
        sizes = [size for size in map(parse_budget, parts) if isinstance(size, int | float)]
        if len(sizes) == len(parts) and all(sizes):
            return sizes
    raise click.BadParameter(
        f"expected counts or shares above 0, such as 100,500,25%, got {text!r}",
        param_hint="--sizes",
    )


def resolve_budget(
    budget: Budget | Each, labels: Array | None, weights: Array | None = None
) -> Budget:
    """The budget as `select` takes it, with class names in the labels' own type."""
    if isinstance(budget, (int, float)):
        return budget
    if labels is None:
        raise ValueError("-k by class needs labels: pass --labels")
    classes = {str(label): label for label in np.unique(labels).tolist()}
    if isinstance(budget, Each):
        counted = labels if weights is None else labels[weights != 0]
        return dict.fromkeys(np.unique(counted).tolist(), budget.count)
    if unknown := [name for name in budget if name not in classes]:
        raise ValueError(
            f"-k names {listing(unknown)}, but the classes are {listing([*classes], 12)}"
        )
    return {label: budget.get(name, 0) for name, label in classes.items()}
