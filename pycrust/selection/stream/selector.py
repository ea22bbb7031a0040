"""`StreamSelector`: check each batch, and merge the rows a block at a time."""

import numbers
import os
from collections.abc import Mapping, Sized
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.labels import Labels, check_batch, encode
from pycrust.locks import Synchronized, synchronized
from pycrust.selection import api, checks
from pycrust.selection.arrays import as_rows, on_host
from pycrust.selection.gradients import Gradients
from pycrust.selection.run import Run
from pycrust.selection.sealed import Format, Revisions
from pycrust.selection.stream import picks
from pycrust.selection.stream.digest import Digest
from pycrust.selection.stream.picks import StreamSelection
from pycrust.selection.stream.plan import Plan
from pycrust.selection.summary import (
    COORDINATE_METRICS,
    Table,
    counted,
    is_empty,
    join,
    label_kind,
    storable_labels,
)
from pycrust.selection.weighting import sample_weights

_METHODS = ("auto", "robust", "medoids")
_FORMAT = Format("pycrust.StreamSelector", "1", "stream")


class StreamSelector(Synchronized):
    """Pick k rows of a stream in one pass, in memory that depends on k and not on its length.

    How the rows are cut into batches never changes the result. Threads may share a stream.

    Args:
        k: a count, or a mapping from label to count. With labels, a count is split in proportion
            to the class sizes so far.
        method: "medoids", "robust", or "auto": robust with labels and medoids without.
        metric: "euclidean", "sqeuclidean" or "cosine".
        by_class, seed, threads: as for `select`.
        memory_limit: the scratch space of one step, beyond what the stream keeps.
    """

    def __init__(
        self,
        k: int | Mapping[Any, int],
        *,
        method: str = "auto",
        metric: str = "euclidean",
        by_class: bool = True,
        seed: int = 0,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self._plan = Plan(
            _counts(k, checks.flag(by_class, "by_class")),
            checks.one_of(method, "method", _METHODS),
            checks.one_of(metric, "metric", COORDINATE_METRICS),
            bool(by_class),
        )
        self._run = Run.of(seed=seed, threads=threads, memory_limit=memory_limit)
        self._digest, self._seen = Digest(), 0
        self._waiting: list[Table] = []  # the rows since the last whole block
        self._classes: NDArray[Any] = np.empty(0)  # enough of them to judge the next labels by
        self._revisions = Revisions()

    @property
    def seen(self) -> int:
        """How many rows have been added: the index that the next one gets."""
        return self._seen

    @synchronized
    def add(self, x: Any, labels: Any = None, *, sample_weight: Any = None) -> None:
        """Add the rows of `x`, an n × d array or tensor, which may be reused afterwards.

        Either every batch has `labels` or none has. A batch that raises an error is not added, and
        the stream stays as it was.
        """
        if is_empty(x) and (labels is None or is_empty(labels)):
            return
        values, columns, given = self._checked(x, labels, sample_weight)
        plan, n = self._plan, len(values)
        if not self._seen:
            plan = replace(plan, method=api.chosen_method(plan.method, labels, None, False))
        classes = self._classes
        if given is not None and (plan.by_class or plan.method == "robust"):
            classes = check_batch(given, given.counts(columns["weight"] > 0), classes)

        digest, waiting, start = self._digest, self._waiting, 0
        for stop in range(plan.block - self._seen % plan.block, n + 1, plan.block):
            block = join([*waiting, self._piece(values, columns, start, stop)])
            digest, waiting, start = digest.absorbing(block, plan, self._run), [], stop
        rest = [self._piece(values, columns, start, n)] if start < n else []
        waiting += rest  # no call from here on, at which Ctrl-C or a fork could cut in
        self._plan, self._digest, self._waiting, self._seen = plan, digest, waiting, self._seen + n
        self._classes = classes

    @synchronized
    def result(self) -> StreamSelection:
        """The picks so far, with their rows; all rows while there are fewer than k.

        `indices` count from the start of the stream. Once rows have been merged, `weights` and
        `cost` are estimates. Asking changes nothing that follows.
        """
        plan, digest = self._plan, self._digest
        if not self._seen:
            none, rows = np.empty(0, np.int64), np.empty((0, 0), np.float32)
            return StreamSelection(
                none, none.copy(), 0.0, plan.method, "exact", rows=rows, labels=None
            )
        if self._seen < plan.block:
            return picks.from_rows(join(self._waiting), plan, self._run)
        run = replace(self._run, ledger=deepcopy(self._run.ledger))
        if self._waiting:
            digest = digest.absorbing(join(self._waiting), plan, run)
        return picks.from_clusters(digest.everything(plan.metric), plan, run)

    @synchronized
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to `path`, whole or not at all.

        Raises FileExistsError if the file has changed since this stream loaded or saved it.
        """
        plan, run = self._plan, self._run
        settings = vars(plan) | {"seed": run.seed, "memory_limit": run.memory_limit}
        settings["seen"] = self._seen
        tables = {**vars(self._digest), "waiting": join(self._waiting) if self._waiting else {}}
        if isinstance(plan.k, dict):
            settings["k"] = list(plan.k.values())
            tables["k"] = {"label": np.array(list(plan.k))}
        _FORMAT.write_tables(path, settings, tables, self._revisions)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None) -> StreamSelector:
        """The stream that was saved to `path`. It goes on from row `seen` as if unbroken."""
        settings, tables = _FORMAT.read_tables(path, revisions := Revisions())
        seen = settings.pop("seen")
        if "k" in tables:
            settings["k"] = dict(zip(tables.pop("k")["label"].tolist(), settings["k"], strict=True))
        stream = cls(**settings, threads=threads)
        stream._waiting = [tables.pop("waiting")] if "waiting" in tables else []
        stream._digest, stream._seen, stream._revisions = Digest(**tables), seen, revisions
        held = [*stream._waiting, *tables.values()]
        if labelled := [counted(table)["label"] for table in held if "label" in table]:
            stream._classes = np.concatenate(labelled)
        return stream

    def _checked(self, x: Any, labels: Any, sample_weight: Any) -> tuple[Any, Table, Labels | None]:
        """The rows where they lie, their other columns, and their labels."""
        if isinstance(x, Gradients):
            raise TypeError("x must be rows, got Gradients; pass their .features or .dense()")
        if isinstance(x, Sized) and getattr(x, "ndim", 2) == 1:
            raise ValueError(f"x must be 2-D, got shape ({len(x)},); pass one row as x[None]")
        values = as_rows(x, "x", self._run).values
        n, width = values.shape
        weights = sample_weights(sample_weight, n, partial=True)
        # One batch with weights turns the whole column into floats.
        columns: Table = {"weight": np.broadcast_to(np.int64(1), n) if weights is None else weights}
        given = None if labels is None else storable_labels(labels, n)
        if given is not None:
            columns["label"] = given.values

        if self._seen:
            before = self._waiting[0] if self._waiting else self._digest.clusters
            if width != before["point"].shape[1]:
                raise ValueError(
                    f"x must have {before['point'].shape[1]} columns, as before, got {width}"
                )
            if _kind(columns) != _kind(before):
                raise ValueError(f"labels must be {_kind(before)}, as before, got {_kind(columns)}")
        elif isinstance(self._plan.k, dict):
            wanted = _kind({"label": np.array(list(self._plan.k))})
            if _kind(columns) != wanted:
                raise ValueError(f"labels must be {wanted}, like k's keys, got {_kind(columns)}")
        return values, columns, given

    def _piece(self, values: Any, columns: Table, start: int, stop: int) -> Table:
        """A copy of some rows of a batch."""
        piece = {name: column[start:stop].copy() for name, column in columns.items()}
        piece["point"] = on_host(values[start:stop], "x").copy()
        piece["id"] = np.arange(self._seen + start, self._seen + stop)
        return piece


def _counts(k: Any, by_class: bool) -> int | dict[Any, int]:
    if isinstance(k, Mapping):
        if not (by_class and k):
            raise ValueError("k as a mapping from label to count needs entries and by_class=True")
        names = storable_labels(encode(np.fromiter(k, object)), len(k)).values.tolist()
        counts = [checks.integer(count, f"k[{name!r}]", 0) for name, count in k.items()]
        return dict(zip(names, counts, strict=True))
    if isinstance(k, numbers.Real) and not isinstance(k, numbers.Integral):
        raise TypeError(f"k must be a count, as a share of a stream has no bound; got {k}")
    return checks.integer(k, "k", 0)


def _kind(table: Table) -> str:
    return label_kind(table["label"]) if "label" in table else "None"
