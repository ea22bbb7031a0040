"""Let neighbours vote on labels when a wrong one may hide a class that has no name yet.

`label_trust` assumes that every sample belongs to one of the labelled classes. In an experience of
two classes, most wrong labels sit on images of the eight others, and half of those happen to agree
with their neighbours. What tells them apart is that their supporters lack support themselves. So a
voter counts as much as it was supported in the round before.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pycrust._core import SLOTS, Ballots
from pycrust.replay.views import View
from pycrust.selection.arrays import Choices, Floats, Ints
from pycrust.selection.run import Run
from pycrust.selection.search import neighbours
from pycrust.selection.space import Space

_VOTERS = 16
_ROUNDS = 3
_TRIAL_ROWS = 512  # on which views are compared; one for each class, if that is more
_NEAREST = 6  # voters that also count by head there
_STANDARD_ERRORS = 4  # by which neighbours must agree beyond chance


@dataclass(frozen=True)
class Vote:
    """Each sample's given class and three rivals (4 × n), and the support for each.

    A support of 1 is what that class's sound members get. `merit` is the share of the possible
    agreement, beyond chance, that neighbours reach; it is 0 if chance can explain it.
    """

    classes: Choices
    support: Floats
    merit: float

    def of(self, choices: Ints) -> Floats:
        """The support for one class of each sample."""
        found: Floats = (self.support * (self.classes == choices)).sum(0)
        return found


class _Poll:
    """The first round of a vote, which is enough to compare spaces by."""

    def __init__(self, space: Space, codes: Ints, run: Run) -> None:
        count = min(_VOTERS, round(len(codes) ** 0.5))
        self._voters, distances = neighbours(space, count, run)
        self.space, self._codes = space, codes
        self._ballots = Ballots(self._voters, distances, codes, run.threads)
        self._shares = self._ballots.count(np.ones(len(codes), np.float32))
        self._own = self._shares[0] / (self._shares.sum(0) + 1e-9)

    def agreement(self) -> float:
        """The labels' backers by weight, and the nearest by head: either alone misleads more."""
        backers = self._codes.take(self._voters[:, :_NEAREST]) == self._codes[:, None]
        return float(self._own.sum() + np.count_nonzero(backers) / backers.shape[1])

    def finish(self) -> Vote:
        classes = self._ballots.classes

        def support_of(shares: Floats) -> Floats:
            return np.asarray(shares[:SLOTS] / _levels(shares[0], self._codes).take(classes))

        support = support_of(self._shares)
        for _ in range(_ROUNDS - 1):
            support = support_of(self._ballots.count(np.minimum(support[0], 1)))
        return Vote(classes, support, _merit(self._own, self._codes))


def vote(space: Space, codes: Ints, run: Run) -> Vote:
    if (codes == codes[0]).all():
        classes: Choices = np.tile(codes, (SLOTS, 1))
        return Vote(classes, np.zeros(classes.shape, np.float32), 0.0)
    return _Poll(space, codes, run).finish()


def best_vote(views: Sequence[View], codes: Ints, run: Run) -> tuple[Space, Vote]:
    """The space of the view in which neighbours agree most, and its vote."""
    size = max(_TRIAL_ROWS, int(codes.max()) + 1)
    if (codes == codes[0]).all():
        best = views[0]
    elif len(codes) > 1.5 * size:  # or a trial would cost more than it saves
        rows = run.random().choice(len(codes), size, replace=False)
        best = max(views, key=lambda v: _Poll(v.space(run, rows), codes[rows], run).agreement())
    else:
        poll = max((_Poll(view.space(run), codes, run) for view in views), key=_Poll.agreement)
        return poll.space, poll.finish()
    space = best.space(run)
    return space, vote(space, codes, run)


def _levels(own: Floats, codes: Ints) -> Floats:
    """Each class's support as its well-supported members see it, shrunk towards that of all."""
    squares, sums = np.bincount(codes, own * own), np.bincount(codes, own)
    overall = (squares.sum() + 1e-6) / (sums.sum() + 1e-3)
    return np.asarray((squares + overall**2) / (sums + overall), np.float32)


def _merit(own: Floats, codes: Ints) -> float:
    chance = (np.bincount(codes) - 1)[codes] / (len(codes) - 1)
    excess = own - chance
    total = float(excess.sum())
    error = float(np.square(excess - total / len(codes)).sum()) ** 0.5
    return total / (len(codes) - float(chance.sum())) if total > _STANDARD_ERRORS * error else 0.0
