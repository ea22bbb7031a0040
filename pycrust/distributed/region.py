"""One rank's rows of a group that is divided between ranks, and how they are covered."""

from collections.abc import Iterator

import numpy as np

from pycrust.distributed.job import Job, Outcome
from pycrust.selection import search
from pycrust.selection.arrays import Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.space import Space
from pycrust.selection.summary import Table, join, take


class Region:
    """The rows of `table`, ordered by id. Picks count as kept rows once they are announced.

    Of other ranks' picks it holds only the `anchors`: those that are nearest to one of its rows.
    """

    def __init__(self, job: Job, table: Table) -> None:
        self.job = job
        self.table = {**table, "kept": table["kept"].copy()}
        self.rows = np.arange(len(table["id"]))
        self.anchors = take(table, self.rows[:0])
        self.owners = np.full(len(self.rows), -1)
        self.distances = np.full(len(self.rows), np.inf)
        self.announce(table["id"][table["kept"]])

    @property
    def candidates(self) -> Ints:
        return np.flatnonzero(~self.table["kept"])

    def find(self, ids: Ints) -> Ints:
        """The rows of those `ids` that are here, in their order."""
        return np.searchsorted(self.table["id"], ids[np.isin(ids, self.table["id"])])

    def meet(self, shown: Table, piece: int | None = None) -> Iterator[tuple[Space, Ints, Table]]:
        """Show some rows to all ranks, and see theirs, a piece at a time.

        Yields a space of this region's rows and the piece, the piece's points in it, and the piece.
        """
        link, rows = self.job.link, np.arange(len(shown["id"]))
        pieces = -(-int(self.job.total(len(rows))) // (piece or self.job.share // 2))
        for part in np.array_split(rows, pieces) if pieces else []:
            guests = join(link.gather(take(shown, part)))
            if len(guests["id"]):
                points = len(self.rows) + np.arange(len(guests["id"]))
                yield self.job.space(join([self.table, guests])), points, guests

    def announce(self, ids: Ints) -> None:
        """Make picks of the rows with these `ids`, wherever they are."""
        rows = self.find(ids)
        self.table["kept"][rows] = True
        self.owners[rows], self.distances[rows] = self.table["id"][rows], 0
        others = self.candidates
        for space, points, guests in self.meet(take(self.table, rows)):
            if not len(others):
                continue
            nearest, found = search.nearest(space, points, others, 1, self.job.run)
            distances = found[:, 0].astype(np.float64) * space.unit
            nearer = distances < self.distances[others]
            self.owners[others[nearer]] = guests["id"][nearest[nearer, 0] - points[0]]
            self.distances[others[nearer]] = distances[nearer]
            anchors = join([self.anchors, take(guests, ~np.isin(guests["id"], self.table["id"]))])
            self.anchors = take(anchors, np.isin(anchors["id"], self.owners))

    def problem(self, k: int) -> Problem:
        """The problem of adding k picks here. Its first points are this region's rows."""
        anchors = {**self.anchors, "weight": np.zeros(len(self.anchors["id"]))}
        table = join([self.table, anchors]) if len(anchors["id"]) else self.table
        return self.job.problem(table, Lists.single(np.arange(len(table["id"]))), np.array([k]))

    def cost(self) -> float:
        """The weighted sum of the distances to the picks, over all regions."""
        return float(self.job.total(self.table["weight"] @ self.distances))

    def outcome(self, group: int, picks: Ints) -> Outcome:
        """All ranks know the `picks`; the first reports them."""
        ids = picks[: 0 if self.job.link.rank else None]
        return Outcome(
            {"id": ids, "group": np.full(len(ids), group)},
            {"owner": self.owners, "weight": self.table["weight"], "distance": self.distances},
        )
