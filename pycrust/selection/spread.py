"""Picks that lie far from each other: k-center and k-means++ seeding.

Both textbook loops pass over all points after every pick. A point's distance to its nearest pick
only falls, so an old one is an upper bound, and that is enough to make many exact picks between
two passes.
"""

import numpy as np

from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Space

_SHORTLIST = 256
_LEAST_ACCEPTED = 16  # of a shortlist of proposals, or the bounds are worth a fresh pass


def farthest_first(space: Space, k: int, kept: Ints, run: Run) -> Ints:
    """k times, the point farthest from all that is `kept` or picked (Gonzalez 1985).

    Ties go to the lowest index, so with nothing kept the first pick is point 0.
    """
    everyone, picks = np.arange(len(space)), list[int]()
    distances, news = np.full(len(space), np.inf, np.float32), kept
    while len(picks) < k:
        np.minimum(distances, _to_nearest(space, news, everyone, run), out=distances)
        distances[news] = -1
        news = _while_farthest(space, distances, k - len(picks), run)
        picks.extend(news)
    return np.array(picks, np.int64)


def kmeans_seeds(space: Space, k: int, first: int, run: Run) -> Ints:
    """`first`, then each pick drawn in proportion to its distance from the nearest one so far.

    Under "sqeuclidean" that is k-means++ (Arthur and Vassilvitskii 2007). A point is proposed by
    its old distance and accepted with probability new / old, which is the same distribution.
    """
    everyone, random = np.arange(len(space)), run.random()
    bounds = np.full(len(space), np.inf, np.float32)
    picks, counted, accepted = [first], 0, 0
    while len(picks) < k:
        if accepted < _LEAST_ACCEPTED:
            news, counted = np.array(picks[counted:], np.int64), len(picks)
            np.minimum(bounds, _to_nearest(space, news, everyone, run), out=bounds)
        bounds[picks] = 0
        ends = np.cumsum(bounds, dtype=np.float64)
        if not ends[-1]:  # only copies of picks are left
            picks.extend(random.choice(np.delete(everyone, picks), k - len(picks), replace=False))
            break
        rows = np.searchsorted(ends, ends[-1] * (1 - random.random(_SHORTLIST)))
        bars = bounds[rows] * random.random(_SHORTLIST)
        clear = _to_nearest(space, np.array(picks[counted:], np.int64), rows, run) > bars
        rows, bars, accepted = rows[clear], bars[clear], 0
        while len(rows) and len(picks) < k:
            picks.append(int(rows[0]))
            accepted += 1
            clear = (_to_nearest(space, rows[:1], rows, run) > bars) & (rows != rows[0])
            rows, bars = rows[clear], bars[clear]
    return np.array(picks[:k], np.int64)


def _while_farthest(space: Space, distances: Floats, most: int, run: Run) -> Ints:
    """Pick among the farthest points for as long as no point outside them could be farther."""
    count = min(_SHORTLIST, int((distances >= 0).sum()))
    bar = np.partition(distances, -count)[-count]
    above = np.flatnonzero(distances > bar)
    # Of the points at the bar, those left out have higher indices, so they lose a tie.
    level = np.flatnonzero(distances == bar)[: count - len(above)]
    rows, last = np.union1d(above, level), level[-1]
    fresh, picks = distances[rows], list[int]()
    while len(rows) and len(picks) < most:
        best = int(fresh.argmax())
        picks.append(int(rows[best]))
        fresh = np.minimum(fresh, _to_nearest(space, rows[best : best + 1], rows, run))
        fresh[best] = -1
        ahead = (fresh > bar) | ((fresh == bar) & (rows <= last))
        rows, fresh = rows[ahead], fresh[ahead]
    return np.array(picks, np.int64)


def _to_nearest(space: Space, picks: Ints, rows: Ints, run: Run) -> Floats:
    """Each row's distance to the nearest of `picks`; infinite if there are none."""
    if not len(picks):
        return np.full(len(rows), np.inf, np.float32)
    return space.nearest(Lists.single(picks), Lists.single(rows), 1, run)[1][:, 0]
