"""Which labels count as believed, before and after a verdict."""

import numpy as np

from pycrust.selection.arrays import Bools, Doubles, Ints
from pycrust.selection.trust import Verdict
from pycrust.selection.trust.ranks import places

# The trust that a kept sample needs. Any higher, and the hard poses go unrepresented.
_SURE = 0.8


def passed(earlier: Doubles, n: int) -> Bools:
    """Which of n samples were believed before, given the trust that the first few had then."""
    return np.concatenate([earlier > 0.5, np.zeros(n - len(earlier), bool)])


def believed(verdict: Verdict, codes: Ints) -> Bools:
    """The labels that are sure enough to keep, on rows that are no outliers.

    Between two classes that look alike hardly any is, so half of each class's right ones count too.
    """
    trust = verdict.trust
    sure: Bools = (trust >= _SURE) | (places(trust, codes) <= np.bincount(codes, trust)[codes] // 2)
    return sure & ~verdict.outlier
