"""What a selection returns."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from pycrust.selection.arrays import Ints
from pycrust.selection.work import Work


@dataclass(frozen=True, eq=False)
class Selection:
    """The k picks.

    Attributes:
        indices: k distinct int64 rows of the data; class by class, in pick order within each.
        weights: how many samples (int64), or how much sample_weight (float64), each stands for.
        cost: the mean distance from a covered sample to its nearest pick or kept row; 0 if no
            sample is covered.
        method, solver: what actually ran.
        work: the calls, pairs and seconds of each stage, by name. A stream counts from when it
            was made or loaded, and a rank counts its own work.
        doubted: how many samples the robust method set aside because their labels are doubtful.
            Picks, kept rows and rows of weight 0 are never among them.
    """

    indices: Ints
    weights: NDArray[Any]
    cost: float
    method: str
    solver: str
    work: dict[str, Work] = field(default_factory=dict, repr=False)
    doubted: int = 0

    def __len__(self) -> int:
        return len(self.indices)
