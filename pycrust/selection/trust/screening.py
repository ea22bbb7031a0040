"""Decide which samples robust selection may pick from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pycrust.selection.arrays import Bools, Doubles, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.trust.evidence import judge

# A label needs odds of (noise / _EVEN_NOISE)² to be right: 5 to 1 at 10% noise, 80 to 1 at 40%.
# k-medoids seeks out whatever lies apart from its class, so a wrong label that gets through is
# picked several times as often as a right one; and with little noise, doubt mostly marks the hard
# samples that a classifier needs.
_EVEN_NOISE = 0.045
# The first picks fall where a class is dense, and only later ones on its fringe, where the wrong
# labels are. So the odds shrink with the share that is picked, between these two shares.
_FEW_PICKS, _MANY_PICKS = 0.02, 0.1
# Of the wrong labels that a network has fitted, two in five or so still look like another class.
_MEMORISED_PER_SEEN = 2.5


@dataclass(frozen=True)
class Assessment:
    """For each of n samples, P(its label is right) and whether to select from it."""

    trust: Doubles
    trusted: Bools


def assess(
    data: Any, codes: Ints, budgets: Ints | None, *, metric: str, embedding: Any, run: Run
) -> Assessment:
    """Judge the class codes (0 to C - 1) of `data`, for `budgets` picks a class if known.

    The trusted samples are always the most trusted of their class, and every class has one.
    """
    verdict = judge(data, codes, metric=metric, embedding=embedding, run=run)
    trust = verdict.trust
    if not len(trust):
        return Assessment(trust, np.zeros(0, bool))

    expected = np.bincount(codes, trust)  # right labels in each class
    classes = Lists.by_key(codes, len(expected))
    odds = ((1 - float(expected.sum()) / len(trust)) / _EVEN_NOISE) ** 2
    if budgets is not None:
        odds *= min(max(int(budgets.sum()) / len(trust), _FEW_PICKS), _MANY_PICKS) / _MANY_PICKS
    kept = np.bincount(codes, trust >= odds / (1 + odds))
    hidden = min(0.5, _MEMORISED_PER_SEEN * verdict.memorised)
    kept = np.minimum(kept, np.ceil((1 - hidden) * classes.sizes))

    # In a hard or rare class no label may reach those odds: keep half of its right ones.
    kept = np.maximum(kept, expected // 2 + 1)
    if budgets is not None:
        kept = np.maximum(kept, np.minimum(budgets, np.bincount(codes, trust >= 0.5)))
    best = classes.smallest(-trust[classes.items], kept.astype(np.int64), run.threads)
    trusted = np.zeros(len(trust), bool)
    trusted[best.items] = True
    return Assessment(trust, trusted)
