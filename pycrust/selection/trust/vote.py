"""The neighbour vote: how likely each label is to be right, and which class it would be if not."""

from dataclasses import dataclass

import numpy as np

from pycrust._core import EMPTY, SLOTS, Ballots
from pycrust.selection.arrays import Doubles, Floats, Ints
from pycrust.selection.classes import encode
from pycrust.selection.run import Run
from pycrust.selection.search import neighbours
from pycrust.selection.space import Space
from pycrust.selection.trust.noise import Choices, NoiseModel

VOTERS = 32
_ROUNDS = 6
_ROW_BYTES = 12 * VOTERS + 400  # the neighbour lists, then the noise model and its temporaries
_RESULT_BYTES = 24  # for each row of the whole: its trust, its rival and its place in a part
_FEWEST_ROWS = 2000  # that must fit; in smaller parts the limit would decide more than the data
_STRANDS = 64


@dataclass(frozen=True)
class Verdict:
    """For each sample, P(its label is right) and the likeliest other class (its own, if none).

    `merit` runs from 0, where neighbours agree on labels by chance alone, to 1. `memorised` is the
    share of samples that a model fits although they look like another class.
    """

    trust: Doubles
    rival: Ints
    merit: float
    memorised: float = 0.0


def vote(space: Space, codes: Ints, run: Run) -> Verdict:
    """Let each row's neighbours judge its class code, in O(n · VOTERS) after the search.

    Rows whose neighbour lists would not fit `run.memory_limit` together are dealt at random into
    parts that do, and each part votes on itself.
    """
    run = run.holding(len(codes) * _RESULT_BYTES)
    trust, rivals, merit = np.ones(len(codes)), codes.copy(), 1.0
    for rows in _parts(len(codes), run):
        present, given = encode(codes[rows], len(rows))
        if len(present) > 1:
            ballots = _call_voters(space.take(rows), given, run)
            trust[rows], rival, merit = _deliberate(ballots, len(present))
            rivals[rows] = present[rival]
            del ballots  # before the next part's search allocates its lists
    return Verdict(trust, rivals, merit)


def _parts(n: int, run: Run) -> list[Ints]:
    run.holding(min(n, _FEWEST_ROWS) * _ROW_BYTES)  # refuses a limit that is too small
    count = -(-n * _ROW_BYTES // max(run.spare, 1))
    if count <= 1:
        return [_interleave(np.arange(n))]
    dealt = np.array_split(run.random().permutation(n), count)
    return [_interleave(np.sort(rows)) for rows in dealt]


def _interleave(rows: Ints) -> Ints:
    """Read `rows` as several strands in turn.

    Equally near neighbours are listed in row order, so in a file sorted by label the first class
    would supply every voter among duplicates. Unlike a shuffle, this keeps reads sequential.
    """
    length = -(-len(rows) // _STRANDS)
    order = np.arange(_STRANDS * length).reshape(_STRANDS, length).T.ravel()
    return rows[order[order < len(rows)]]


def _call_voters(space: Space, given: Ints, run: Run) -> Ballots:
    # Among a few dozen samples, 32 voters would reach across every class.
    count = min(VOTERS, round(2 * len(given) ** 0.5), len(given) - 1)
    indices, distances = neighbours(space, count, run)
    if space.metric in ("sqeuclidean", "cosine"):  # both are squared lengths
        np.sqrt(np.maximum(distances, 0, out=distances), out=distances)
    return Ballots(indices, distances, given, run.threads)


def _deliberate(ballots: Ballots, class_count: int) -> tuple[Doubles, Choices, float]:
    """Each sample's trust and rival, and the vote's merit.

    The vote is repeated, each voter splitting its vote by what the last round made of its label.
    Under a systematic flip, 60 right and 40 wrong labels in a hundred barely settle one vote, but
    the corrected labels settle the next.
    """
    given = ballots.classes[0]
    samples = np.arange(len(given))
    model = NoiseModel(ballots.classes, class_count)
    shares = ballots.count(np.ones(len(given), np.float32))
    merit = _merit(shares, given)
    for rounds_left in reversed(range(_ROUNDS)):
        posterior = model.fit(shares)
        slot = 1 + posterior[1:SLOTS].argmax(0)
        rival = ballots.classes[slot, samples]
        if rounds_left:
            shares = ballots.count(posterior[0], (rival, posterior[slot, samples]))

    # As a ratio in float64, so that samples near 1 keep their order.
    trust = posterior[0] / (posterior[0] + posterior[1:].sum(0, dtype=np.float64))
    # A class of one or two has nobody to speak for it, so silence says little against it.
    witnesses = np.bincount(given)[given] - 1 - ballots.copies
    trust += np.exp2(-2 * np.minimum(witnesses, 64)) * np.maximum(trust.mean() - trust, 0)
    # A vote without merit accuses nobody, but still puts the samples in order.
    trust += (1 - max(merit, 0.01)) * (1 - trust)
    return trust, np.where(rival == EMPTY, given, rival), merit


def _merit(shares: Floats, given: Choices) -> float:
    """From 0, if neighbours share labels no more than chance allows, to 1 if clearly more."""
    chance = (np.bincount(given) - 1) / (len(given) - 1)
    excess = shares[0] - shares.sum(0) * chance[given]
    standard_errors = excess.mean() * np.sqrt(len(given)) / (excess.std() + 1e-6)
    # Neighbours come in pairs, so chance alone spreads this by about 1.4.
    return float(np.clip(standard_errors / 2.5 - 1, 0, 1))
