"""All that is kept of the rows that have been merged."""

from dataclasses import dataclass, field, replace

import numpy as np

from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.stream.clusters import merged, singletons
from pycrust.selection.stream.plan import Plan, grouped
from pycrust.selection.summary import Table, counted, join, take


@dataclass(frozen=True)
class Digest:
    """Each row that has weight is in one of the `clusters`, or else is one of the `voters`.

    Labels are judged only when picks are asked for: in a sorted stream, the class that a wrong
    label belongs to may be yet to come. Until then, clusters hold one given label each, and wrong
    labels, which lie apart, gather in clusters of their own. The voters are a uniform sample of
    the stream: the rows that drew the lowest lots.
    """

    clusters: Table = field(default_factory=dict)
    voters: Table = field(default_factory=dict)

    def absorbing(self, rows: Table, plan: Plan, run: Run) -> Digest:
        """The digest with these rows as well."""
        voters, first, rows = self.voters, int(rows["id"][0]), counted(rows)
        if plan.voters:
            lots = run.random(first).random(len(rows["id"]))
            rows = join([voters, {**rows, "lot": lots}])
            staying = np.zeros(len(rows["id"]), bool)
            staying[np.argsort(rows["lot"], kind="stable")[: plan.voters]] = True
            voters, rows = take(rows, staying), take(rows, ~staying)
            del rows["lot"]
        clusters = join([self.clusters, singletons(rows, plan.metric)])
        names, groups, sizes = grouped(clusters, plan.by_class or plan.method == "robust")
        members, quotas = Lists.by_key(groups, len(sizes)), plan.quotas(names, sizes)
        run = replace(run, solver="approximate")
        old = len(clusters["id"]) - len(rows["id"])
        few = plan.few(names, sizes, quotas)
        return Digest(merged(clusters, old, members, quotas, few, plan.metric, run), voters)

    def everything(self, metric: str) -> Table:
        """The clusters, and each voter as one more, in the order of their delegates."""
        voters = [singletons(self.voters, metric)] if self.voters else []
        clusters = join([self.clusters, *voters])
        return take(clusters, np.argsort(clusters["id"]))
