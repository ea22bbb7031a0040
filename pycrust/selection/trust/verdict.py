"""Run the trust model: embed the rows, search for neighbours, set copies aside, and judge."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pycrust import _core
from pycrust._common.labels import encode
from pycrust.selection.arrays import Bools, Doubles, Floats, Ints, as_rows
from pycrust.selection.run import Run, instruction_set
from pycrust.selection.search import nearest, neighbours
from pycrust.selection.space import Space
from pycrust.selection.trust.evidence import Evidence

VOTERS = 32
_ROW_BYTES = 20 * VOTERS + 420  # the neighbour lists and their weights, then the model's own arrays
_RESULT_BYTES = 48  # for each row of the whole: the verdict, and its place in a part
_FEWEST_ROWS = 2000  # that must fit; in smaller parts the limit would decide more than the data
_STRANDS = 64
_CLUSTER = 3  # rows together that are no outliers, even if they speak with one voice


@dataclass
class Verdict:
    """What the trust model makes of n labels.

    Attributes:
        trust: P(the label is right).
        rival, rival_trust: the likeliest other class (its own, if none), and P(that is right).
        outlier: whether the row belongs to no class.
        original: one row for each group of near copies; a row without any names itself.
        agreement: Cohen's kappa between the labels and what the evidence alone would give.
        merit: from 0, if chance can explain that agreement, to 1 if it clearly cannot.
        memorised: the share of labels that a model fits although they look like another class.
    """

    trust: Doubles
    rival: Ints
    rival_trust: Doubles
    outlier: Bools
    original: Ints
    agreement: float = 0.0
    merit: float = 1.0
    memorised: float = 0.0


def judge(evidence: Evidence, run: Run, among: Ints | None = None) -> Verdict:
    """Judge the labels of the rows `among`, by default all, against each other.

    Rows that would not fit `run.memory_limit` together are dealt at random into parts that do, and
    each part is judged by itself.
    """
    n = len(evidence.codes)
    run = run.holding(n * _RESULT_BYTES + evidence.copied_bytes)
    verdict = Verdict(
        np.ones(n), evidence.codes.copy(), np.zeros(n), np.zeros(n, bool), np.arange(n)
    )
    for rows in _parts(evidence, np.arange(n) if among is None else among, run):
        _judge_part(evidence, rows, verdict, run)
    return verdict


def _parts(evidence: Evidence, rows: Ints, run: Run) -> list[Ints]:
    n, space, each, fixed = len(rows), evidence.space, _ROW_BYTES, 0
    classes = int(evidence.codes.max(initial=0)) + 1
    if space.metric != "precomputed":
        embedded = 4 * (_core.embedding_width(n, space.width) + _core.EMBEDDING_EXTRAS)
        each += embedded + (8 * space.width if space.features.device is not None else 0)
        fixed = _core.embedding_scratch(n, space.width, run.threads)
        fixed += classes * (embedded + 64 + 4 * space.width * evidence.shaped)
    if evidence.opinion:
        each += 8 * (evidence.opinion.outputs.shape[1] + classes)
    run.holding(fixed + min(n, _FEWEST_ROWS) * each)  # refuses a limit that is too small
    count = -(-n * each // max(run.spare - fixed, 1))
    if count <= 1:
        return [_interleave(rows)]
    return [
        _interleave(np.sort(part)) for part in np.array_split(run.random().permutation(rows), count)
    ]


def _interleave(rows: Ints) -> Ints:
    """Read `rows` as several strands in turn.

    Equally near neighbours are listed in row order, so in a file sorted by label the first class
    would supply every voter among duplicates. Unlike a shuffle, this keeps reads sequential.
    """
    length = -(-len(rows) // _STRANDS)
    order = np.arange(_STRANDS * length).reshape(_STRANDS, length).T.ravel()
    return rows[order[order < len(rows)]]


def _judge_part(evidence: Evidence, rows: Ints, verdict: Verdict, run: Run) -> None:
    """Fill in `rows` of the verdict."""
    labels = encode(evidence.codes[rows])
    if len(labels.classes) < 2:
        return
    codes, host = labels.codes, (run.threads, instruction_set())
    space, given, embedded = evidence.space.take(rows), None, None
    if space.metric != "precomputed":
        given = _on_host(space, run)
        embedded = run.call("embedding", len(rows), _core.embed, given.native, codes, *host)
        run = run.holding(embedded.nbytes)
        space = _searchable(embedded, space.features.device, run)
    # Among a few dozen samples, 32 voters would reach across every class.
    near, apart = neighbours(space, min(VOTERS, round(2 * len(rows) ** 0.5), len(rows) - 1), run)
    groups, speakers = _core.find_copies(near, apart, embedded, codes)
    verdict.original[rows] = rows[groups]

    speaking = speakers == np.arange(len(rows))
    places = speaking.cumsum() - 1
    if not speaking.all():
        near, apart = _compacted(near, speaking), _compacted(apart, speaking)
        _drop_copies(space, near, apart, speaking, run)
        near[:] = np.append(places, -1)[near]
        embedded = None if embedded is None else _compacted(embedded, speaking)
    kept, opinion = rows[speaking], evidence.opinion
    shaped = given.take(np.flatnonzero(speaking)) if evidence.shaped and given else None
    found = run.call(
        "judging",
        len(kept),
        _core.judge,
        codes[speaking],
        near,
        apart,
        embedded,
        opinion.logits(kept, labels.classes) if opinion else None,
        bool(opinion and opinion.held_out),
        shaped.native if shaped else None,
        None if evidence.believed is None else evidence.believed[kept],
        evidence.curated,
        *host,
    )
    trust, rival, rival_trust, outliers = found[:4]
    verdict.agreement, verdict.merit, verdict.memorised = found[4:]
    heard = places[speakers]
    verdict.trust[rows], verdict.rival_trust[rows] = trust[heard], rival_trust[heard]
    verdict.rival[rows] = labels.classes[rival[heard]]
    lonely = np.zeros(len(kept), bool)
    lonely[outliers] = True
    verdict.outlier[rows] = lonely[heard] & (np.bincount(heard)[heard] < _CLUSTER)


def _on_host(space: Space, run: Run) -> Space:
    if space.features.device is None:
        return space
    rows = space.features.read(space.stored(np.arange(len(space))))
    return Space(as_rows(rows, "data", run), space.metric)


def _searchable(embedded: Floats, device: Any, run: Run) -> Space:
    """The embedding's coordinates, on the device that the rows came from."""
    rows: Any = embedded[:, : -_core.EMBEDDING_EXTRAS]
    if device is not None:
        import torch

        rows = torch.from_numpy(rows).to(device)
    return Space(as_rows(rows, "embedding", run), "euclidean")


def _compacted[A: (Ints, Floats)](values: A, kept: Bools) -> A:
    """values[kept], in the same memory."""
    rows = np.flatnonzero(kept)
    for at in range(0, len(rows), 1024):
        part = rows[at : at + 1024]
        values[at : at + len(part)] = values[part]
    return values[: len(rows)]


def _drop_copies(space: Space, near: Ints, apart: Floats, speaking: Bools, run: Run) -> None:
    """Put -1 for the silent in the speakers' lists. One that loses a quarter is made anew."""
    silent, speakers, width = ~speaking[near], np.flatnonzero(speaking), near.shape[1]
    near[silent] = -1
    if len(starved := np.flatnonzero(4 * silent.sum(1) > width)):
        count = min(width, len(speakers) - 1)
        found, distances = nearest(space, speakers, speakers[starved], count, run, skip_self=True)
        near[starved], apart[starved] = -1, distances[:, -1:]
        near[starved, :count], apart[starved, :count] = found, distances
