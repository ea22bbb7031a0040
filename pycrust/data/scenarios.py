"""Cut a training set into the experiences of class-incremental learning."""

from dataclasses import dataclass

import numpy as np

from pycrust.data.samples import Array

SCENARIOS = ("blurry", "disjoint", "one-class")
_BLUR = 0.1  # the share of each class that arrives in other experiences than its own


@dataclass(frozen=True)
class Experience:
    """The `rows` that arrive together, and the classes that most or all of them are labelled as."""

    rows: Array
    majors: Array


def split(labels: Array, scenario: str, random: np.random.Generator) -> list[Experience]:
    """Deal every row into one experience by its given label, with the classes in random order.

    "disjoint" brings two classes at a time. "blurry" spreads a tenth of each class evenly over the
    other experiences. "one-class" is blurry, with two classes at first and then one at a time.
    """
    if scenario not in SCENARIOS:
        raise ValueError(f"scenario must be one of {', '.join(SCENARIOS)}; got {scenario!r}")
    classes = random.permutation(np.unique(labels))
    groups = np.split(classes, range(2, len(classes), 1 if scenario == "one-class" else 2))
    arrival = np.empty(len(labels), np.int64)
    for home, group in enumerate(groups):
        for label in group:
            rows = random.permutation(np.flatnonzero(labels == label))
            arrival[rows] = home
            if scenario != "disjoint" and len(groups) > 1:
                others = random.permutation(np.delete(np.arange(len(groups)), home))
                strays = rows[: round(_BLUR * len(rows))]
                arrival[strays] = np.resize(others, len(strays))
    return [
        Experience(random.permutation(np.flatnonzero(arrival == number)), np.sort(group))
        for number, group in enumerate(groups)
    ]
