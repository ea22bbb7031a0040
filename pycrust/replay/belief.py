"""Turn a vote into trust in each label, with "none of the classes" always on the ballot."""

import numpy as np

from pycrust.replay.vote import Vote
from pycrust.selection.arrays import Bools, Doubles, Floats, Ints
from pycrust.selection.trust.ranks import places

_SHARPNESS = 4  # a class's likelihood is its support to this power
_FLOOR = 0.1  # added to every support, since a right label may have none
_UNNAMED = 0.55  # the support that "none of the classes" has
_HELD_ODDS = 30.0  # in favour of a label that was believed before
_LEAST_NOISE, _MOST_NOISE = 1e-4, 0.8
_EM_STEPS = 20
# The trust that a kept sample needs. Any higher, and the hard poses go unrepresented.
_SURE = 0.8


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
