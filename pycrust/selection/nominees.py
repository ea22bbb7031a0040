"""A few candidates for each pick, so that the greedy need not weigh every point against the rest.

Small parts of the cloud each nominate some of their points by a greedy of their own, as in GreeDi
(Mirzasoleiman et al. 2013). That takes time in proportion to the number of points.
"""

from typing import NamedTuple

import numpy as np

from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.cloud import Cloud
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Coverage


class Nominees(NamedTuple):
    """The candidates, and each point's proxy: the nominee that it is a copy of, or else itself."""

    rows: Ints
    proxies: Ints

    def cover(
        self, cloud: Cloud, blocks: tuple[Lists, Lists], k: int, coverage: Coverage, run: Run
    ) -> tuple[Ints, Coverage]:
        """The greedy, on samples that are proxies and weigh as much as their copies."""
        weights = np.bincount(self.proxies, cloud.weights, len(cloud)).astype(np.float32)
        picks = cloud.space.cover(*blocks, np.array([k]), weights, coverage, run)
        return picks, Coverage(coverage.owners[self.proxies], coverage.distances[self.proxies])


def nominate(
    cloud: Cloud, centres: Ints, cells: Coverage, count: int, part: int, run: Run
) -> Nominees:
    """The `centres` and about `count` more, at least half as many, from parts of `part` points.

    `cells` has each point's nearest centre, with kept rows left aside.
    """
    n = len(cloud)
    parts = _dealt(Lists.by_key(cloud.places(centres)[cells.owners], len(centres)), part)
    coverage = cloud.covered(cells.owners.copy(), cells.distances.copy())
    costs = np.add.reduceat(cloud.costs(coverage)[parts.items], parts.offsets[:-1], dtype=float)
    # By cost alone, a few outliers would leave the other parts no nominees.
    shares = (parts.sizes / n + costs / (costs.sum() or 1)) / 2
    budgets = np.minimum(np.ceil(count * shares).astype(np.int64), parts.sizes)
    rows = cloud.space.cover(parts, parts, budgets, cloud.weights, coverage, run, counted=False)
    chosen = np.zeros(n, bool)
    chosen[rows] = chosen[centres] = True
    chosen[_outliers(cloud.costs(coverage), count // 2)] = True
    # A part sees little of the gain of a hub, which is near to very many, and so to its centre.
    chosen[parts.smallest(cells.distances[parts.items].astype(float), budgets // 5).items] = True
    copies = (coverage.distances == 0) & (coverage.owners >= 0) & ~chosen
    return Nominees(chosen.nonzero()[0], np.where(copies, coverage.owners, cloud.everyone))


def _outliers(costs: Floats, most: int) -> Ints:
    """The costliest points, as far as they could be worth a pick of their own."""
    median = np.partition(costs, len(costs) // 2)[len(costs) // 2]
    rows = (costs > float(median) * len(costs) / (4 * most)).nonzero()[0]
    return rows if len(rows) <= most else rows[costs[rows].argpartition(-most)[-most:]]


def _dealt(cells: Lists, size: int) -> Lists:
    """Each cell's items dealt out like cards, into lists of at most `size`. None is empty."""
    counts, keys = -(-cells.sizes // size), cells.keys()
    hands = (counts.cumsum() - counts)[keys] + np.arange(len(keys)) % counts[keys]
    return Lists.by_key(hands, int(counts.sum())).through(cells.items)
