"""Judge labels when a wrong one may hide a class that has no name yet.

`label_trust` assumes that every sample belongs to one of the labelled classes. In an experience of
two classes, most wrong labels sit on images of the eight others, and half of those happen to agree
with their neighbours. What tells them apart is that their supporters lack support themselves. So a
voter counts as much as it was supported in the round before, and "none of the classes" is always
on the ballot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pycrust._core import SLOTS, Ballots
from pycrust.replay.quotas import quotas
from pycrust.selection.arrays import Bools, Choices, Doubles, Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.run import Run
from pycrust.selection.search import nearest, neighbours
from pycrust.selection.solve import solve
from pycrust.selection.space import Space, as_space
from pycrust.selection.trust.ranks import places

_VOTERS = 16
_ROUNDS = 3
_TRIAL_ROWS, _TRIAL_VOTERS = 128, 6  # on which spaces are compared
_SHARPNESS = 4  # a class's likelihood is its support to this power
_FLOOR = 0.1  # added to every support, since a right label may have none
_UNNAMED = 0.55  # the support that "none of the classes" has
_HELD_ODDS = 30.0  # in favour of a label that was believed before
_LEAST_NOISE, _MOST_NOISE = 1e-4, 0.8
_EM_STEPS = 20
# The trust that a kept sample needs. Any higher, and the hard poses go unrepresented.
_SURE = 0.8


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


def space_of(rows: Floats, run: Run) -> Space:
    return as_space(rows, "euclidean", "embedding", run)


def vote(space: Space, codes: Ints, run: Run) -> Vote:
    count = min(_VOTERS, round(len(codes) ** 0.5), len(codes) - 1)
    if not count or (codes == codes[0]).all():
        classes: Choices = np.tile(codes, (SLOTS, 1))
        return Vote(classes, np.zeros(classes.shape, np.float32), 0.0)
    ballots = Ballots(*neighbours(space, count, run), codes, run.threads)
    classes, strengths = ballots.classes, np.ones(len(codes), np.float32)
    for number in range(_ROUNDS):
        shares = ballots.count(strengths)
        if not number:
            merit = _merit(shares, codes)
        support = shares[:SLOTS] / _levels(shares[0], codes).take(classes)
        strengths = np.minimum(support[0], 1)
    return Vote(classes, support, merit)


def best_vote(views: Sequence[Floats], codes: Ints, run: Run) -> tuple[Space, Vote]:
    """The view in which neighbours agree most, and its vote."""
    rows = run.random().permutation(len(codes))[:_TRIAL_ROWS]
    spaces = (space_of(view, run) for view in views)
    space = max(spaces, key=lambda space: _agreement(space, codes, rows, run))
    return space, vote(space, codes, run)


def weigh(
    own: Floats, rival: Floats, codes: Ints, held: Bools, unnamed: float
) -> tuple[Doubles, Doubles]:
    """P(the label is right) and P(the rival is), from their supports.

    The share of wrong labels is fitted by EM, so that clean data is believed in full. `held` marks
    the samples that an earlier judgement has passed. `unnamed` is the support that "none of the
    classes" has: a larger one is stricter.
    """
    if not own.any():
        return np.ones(len(own)), np.zeros(len(own))
    sizes = np.bincount(codes)[codes]
    # In a small class a right label may well have no support, and says little about the noise.
    right = (np.minimum(own, 1) + _FLOOR + 1 / sizes) ** _SHARPNESS
    other = (np.minimum(rival, 1, dtype=np.float64) + _FLOOR) ** _SHARPNESS
    wrong = other + (unnamed + _FLOOR) ** _SHARPNESS
    against = wrong / (right * np.where(held, _HELD_ODDS, 1))
    say, noise = sizes * np.where(held, 1e-6, 1.0), 0.2
    claims = against * say / say.sum()
    for _ in range(_EM_STEPS):  # to the mean, by `say`, of P(the label is wrong)
        noise = float((claims / (against + (1 - noise) / noise)).sum())
        noise = min(max(noise, _LEAST_NOISE), _MOST_NOISE)
    trust = 1 / (1 + against * noise / (1 - noise))
    return trust, (1 - trust) * other / wrong


def judge(found: Vote, held: Bools) -> Doubles:
    """The trust in each label by one vote. A vote without merit accuses nobody."""
    own, rival = found.support[0] * (found.merit > 0), found.support[1:].max(0)
    return weigh(own, rival, found.classes[0].astype(np.int64), held, _UNNAMED)[0]


def passed(earlier: Doubles, n: int) -> Bools:
    """Which of n samples were believed before, given the trust that the first few had then."""
    return np.concatenate([earlier > 0.5, np.zeros(n - len(earlier), bool)])


def believed(trust: Doubles, codes: Ints) -> Bools:
    """The labels that are sure enough to keep.

    Between two classes that look alike hardly any is, so half of each class's right ones count too.
    """
    sure: Bools = (trust >= _SURE) | (places(trust, codes) <= np.bincount(codes, trust)[codes] // 2)
    return sure


def cover(space: Space, codes: Ints, among: Bools, capacity: int, run: Run) -> Ints:
    """k-medoids of each class's rows in `among`, with the capacity shared equally."""
    rows = np.flatnonzero(among)
    if len(rows) <= capacity:
        return rows
    groups = Lists.by_key(codes[rows], int(codes.max()) + 1).through(rows)
    problem = Problem(space, groups, quotas(capacity, groups.sizes))
    return solve(problem, "medoids", run)[0].picks


def _agreement(space: Space, codes: Ints, rows: Ints, run: Run) -> int:
    """How many of the nearest neighbours of `rows` share their labels."""
    if not (count := min(_TRIAL_VOTERS, len(codes) - 1)):
        return 0
    found = nearest(space, np.arange(len(codes)), rows, count, run, skip_self=True)[0]
    return int(np.count_nonzero(codes[found] == codes[rows, None]))


def _levels(own: Floats, codes: Ints) -> Floats:
    """Each class's support as its well-supported members see it, shrunk towards that of all."""
    squares, sums = np.bincount(codes, own * own), np.bincount(codes, own)
    overall = (squares.sum() + 1e-6) / (sums.sum() + 1e-3)
    return np.asarray((squares + overall**2) / (sums + overall), np.float32)


def _merit(shares: Floats, codes: Ints) -> float:
    chance = (np.bincount(codes) - 1)[codes] / (len(codes) - 1)
    excess = shares[0] / (shares.sum(0) + 1e-9) - chance
    total = float(excess.sum())
    if total <= 4 * float(np.square(excess - total / len(codes)).sum()) ** 0.5:  # standard errors
        return 0.0
    return total / (len(codes) - float(chance.sum()))
