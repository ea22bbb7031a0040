"""What a stream is asked for, and how much it keeps for that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.labels import encode
from pycrust.selection import classes
from pycrust.selection.arrays import Ints
from pycrust.selection.summary import Table

_FEWEST_PICKS = 192  # a smaller k has the block and the voters of this one
_CLUSTERS_A_PICK = {"medoids": 4, "robust": 6}  # wrong labels take up clusters too
_CLUSTERS_A_CLASS = 8  # at least, so that a rare class has some right labels to offer
_VOTERS_A_PICK = {"medoids": 0, "robust": 12}
_BLOCK_A_PICK = 8
_FEW_PICKS = 24  # clusters a pick, from which the best row is often far from every centre


@dataclass(frozen=True)
class Plan:
    k: int | dict[Any, int]
    method: str  # "auto" until the first rows show whether there are labels
    metric: str
    by_class: bool

    @property
    def block(self) -> int:
        """How many rows are merged at a time."""
        return _BLOCK_A_PICK * self._picks

    @property
    def voters(self) -> int:
        return _VOTERS_A_PICK[self.method] * self._picks

    @property
    def _count(self) -> int:
        return sum(self.k.values()) if isinstance(self.k, dict) else self.k

    @property
    def _picks(self) -> int:
        return max(self._count, _FEWEST_PICKS)

    def quotas(self, names: NDArray[Any] | None, sizes: Ints) -> Ints:
        """How many clusters each group may keep, given the rows that it has had."""
        wanted = self._wanted(names) if isinstance(self.k, dict) else sizes
        # Few picks need more clusters each, to be placed as well as many.
        total = _CLUSTERS_A_PICK[self.method] * (self._count + self._picks) // 2
        shares = np.ceil(wanted / max(int(wanted.sum()), 1) * total).astype(np.int64)
        return np.asarray(np.maximum(shares, _CLUSTERS_A_CLASS))

    def budgets(self, names: NDArray[Any] | None, sizes: Ints) -> Ints:
        """Each group's picks, as in `select`, but never more than have arrived."""
        if isinstance(self.k, dict):
            return np.minimum(self._wanted(names), sizes)
        k = min(self.k, int(sizes.sum()))
        return classes.apportion(k, sizes, floor=self.method == "robust")

    def few(self, names: NDArray[Any] | None, sizes: Ints, quotas: Ints) -> Ints:
        """The budgets of the groups with so few picks that their best rows must be kept; else 0.

        The robust method has its voters to pick from, and judges a cluster by its delegate.
        """
        if self.method == "robust":
            return np.zeros_like(sizes)
        budgets = self.budgets(names, sizes)
        return budgets * (budgets * _FEW_PICKS <= quotas)

    def _wanted(self, names: NDArray[Any] | None) -> Ints:
        assert isinstance(self.k, dict) and names is not None
        return np.array([self.k.get(name, 0) for name in names.tolist()], np.int64)


def grouped(clusters: Table, by_label: bool) -> tuple[NDArray[Any] | None, Ints, Ints]:
    """The groups' labels if any, each cluster's group, and the number of rows in each group."""
    n = len(clusters["id"])
    names, groups = None, np.zeros(n, np.int64)
    if by_label and "label" in clusters:
        labels = encode(clusters["label"])
        names, groups = labels.classes, labels.codes
    return names, groups, np.bincount(groups, clusters["count"]).astype(np.int64)
