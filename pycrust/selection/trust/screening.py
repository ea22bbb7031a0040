"""Decide which samples robust selection may pick from."""

from dataclasses import dataclass

import numpy as np

from pycrust.selection.arrays import Bools, Doubles, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.trust.evidence import Evidence
from pycrust.selection.trust.verdict import judge

# k-medoids seeks out whatever lies apart from its class, so a wrong label that gets through is
# picked several times as often as a right one. So no more than this share of those that pass
# may be expected to be wrong, and a label needs a trust of a half plus the share of noise, up to
# _SURE. On clean data, doubt mostly marks the hard samples that a classifier needs.
_IMPURITY, _SURE = 0.01, 0.9
# Of the wrong labels that a network has fitted, two in five or so still look like another class.
_MEMORISED_PER_SEEN = 2.5


@dataclass(frozen=True)
class Assessment:
    """For each of n samples, P(its label is right) and whether to select from it."""

    trust: Doubles
    trusted: Bools


def assess(
    evidence: Evidence, budgets: Ints | None, run: Run, counted: Bools | None = None
) -> Assessment:
    """Judge the labels, for `budgets` picks a class if that is known.

    The trusted samples are always the most trusted of their class, and every class has one. Rows
    that belong to no class have no trust, and those that are not `counted` have no say either.
    """
    rows = None if counted is None else np.flatnonzero(counted)
    verdict, codes = judge(evidence, run, rows), evidence.codes
    counted = np.ones(len(codes), bool) if counted is None else counted
    trust = verdict.trust * (counted & ~verdict.outlier)
    trusted = np.zeros(len(trust), bool)
    if not counted.any():
        return Assessment(trust, trusted)

    expected = np.bincount(codes, trust)  # right labels in each class
    classes = Lists.by_key(np.where(counted, codes, -1), len(expected))
    noise = 1 - verdict.trust[counted].mean()
    likely = np.sort(trust[trust >= min(0.5 + noise, _SURE)])[::-1]
    passing = likely[likely.cumsum() >= (1 - _IMPURITY) * np.arange(1, len(likely) + 1)]
    kept = np.bincount(codes, trust >= passing.min(initial=1))
    hidden = min(0.5, _MEMORISED_PER_SEEN * verdict.memorised)
    kept = np.minimum(kept, np.ceil((1 - hidden) * classes.sizes))

    # In a hard or rare class no label may be that sure: keep half of its right ones.
    kept = np.maximum(kept, expected // 2 + 1)
    if budgets is not None:
        kept = np.maximum(kept, np.minimum(budgets, np.bincount(codes, trust >= 0.5)))
    best = classes.smallest(-trust[classes.items], kept.astype(np.int64), run.threads)
    trusted[best.items] = True
    return Assessment(trust, trusted)
