"""The neighbour vote: how likely each label is to be right, and which class it would be if not."""

from dataclasses import dataclass

import numpy as np

from pycrust._core import Ballots
from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.classes import encode
from pycrust.selection.run import Run
from pycrust.selection.search import neighbours
from pycrust.selection.space import Space

VOTERS = 32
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
    parts that do, and each part votes on itself. csrc/common/noise.cpp has the model.
    """
    run = run.holding(len(codes) * _RESULT_BYTES)
    trust, rivals, merit = np.ones(len(codes)), codes.copy(), 1.0
    for rows in _parts(len(codes), run):
        present, given = encode(codes[rows], len(rows))
        if len(present) > 1:
            ballots = _call_voters(space.take(rows), given, run)
            trust[rows], rival, merit = ballots.deliberate()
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
