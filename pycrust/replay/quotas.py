"""Share a buffer's capacity among classes, and fill the shares."""

import numpy as np

from pycrust.selection.arrays import Bools, Ints
from pycrust.selection.classes import apportion
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.run import Run
from pycrust.selection.solve import solve
from pycrust.selection.space import Space
from pycrust.selection.trust.ranks import places


def quotas(capacity: int, available: Ints, claims: Ints | None = None) -> Ints:
    """Slots for each class, in proportion to `claims` or else equal, and at most `available`.

    What a class cannot use goes to the others, so the sum is min(capacity, available.sum()).
    """
    claims = np.ones_like(available) if claims is None else claims
    full = np.asarray(available == 0)
    while True:
        left = capacity - int(available[full].sum())
        shares = np.where(full, available, apportion(left, np.where(full, 0, claims)))
        over = shares > available
        if not over.any():
            return shares
        full |= over
        if full.all():
            return available.copy()


def at_random(codes: Ints, shares: Ints, random: np.random.Generator) -> Ints:
    """shares[c] uniformly drawn rows of each class c."""
    return np.flatnonzero(places(random.random(len(codes)), codes) < shares[codes])


def by_medoids(space: Space, codes: Ints, among: Bools, capacity: int, run: Run) -> Ints:
    """k-medoids of each class's rows in `among`, with the capacity shared equally."""
    rows = np.flatnonzero(among)
    if len(rows) <= capacity:
        return rows
    groups = Lists.by_key(codes[rows], int(codes.max()) + 1).through(rows)
    problem = Problem(space, groups, quotas(capacity, groups.sizes))
    return solve(problem, "medoids", run)[0].picks
