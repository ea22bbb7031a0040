"""What a model's last layer adds to the vote: the size and the centrality of its gradients.

A model has seen the labels it is asked about, so its probabilities are not calibrated: after
enough epochs they back every wrong label. They only reorder the samples of a class here, and as
far as they agree with the vote; how many labels are wrong remains the vote's estimate.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pycrust import _core
from pycrust.selection.arrays import Doubles, Ints, Rows, as_rows, on_host
from pycrust.selection.gradients import Gradients
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.trust.ranks import quantiles, redeal
from pycrust.selection.trust.vote import Verdict

_CHUNK_BYTES = 1 << 20  # stays in a CPU's cache
_DEVICE_CHUNK_BYTES = 1 << 26  # a GPU pays for each launch


def consult(
    verdict: Verdict, gradients: Gradients, codes: Ints, features: Rows | None, run: Run
) -> Verdict:
    """Blend the model into `verdict`, in one pass over the logits and two over the features.

    `features` are the model's own, if the vote ran on those. A network that memorises a wrong label
    moves the sample next to others with that label, which fools the vote, but seldom to the centre
    of the class.
    """
    columns = np.zeros(codes.max() + 1, np.int64)
    columns[codes] = gradients.labels
    if (columns[codes] != gradients.labels).any() or len(set(columns.tolist())) < len(columns):
        return verdict  # the caller's labels are other classes than those of the model
    margins, runner_up = _margins(as_rows(gradients.logits, "logits", run), columns, codes, run)
    rival = np.where(verdict.rival == codes, runner_up, verdict.rival)

    classes = Lists.by_key(codes, len(columns))
    by_vote, by_size = quantiles(verdict.trust, classes), quantiles(margins, classes)
    score = by_vote + 0.5 * _agreement(by_vote, by_size) * by_size
    memorised = 0.0
    if features is not None:
        run.holding(16 * len(columns) * features.shape[1] + 4 * _CHUNK_BYTES)  # or refuse
        centrality = _centrality(features, codes, [rival, runner_up], run)
        memorised = np.count_nonzero((margins > 0) & (centrality < 0)) / len(codes)
        # Centrality leads where the vote has found little noise, since it may have been fooled.
        suspected = memorised + 0.01
        found = 1 - verdict.trust.mean()
        score += suspected / (suspected + found) * quantiles(centrality, classes)
    return Verdict(redeal(verdict.trust, score, classes), rival, verdict.merit, memorised)


def _agreement(a: Doubles, b: Doubles) -> float:
    """The squared rank correlation of two sets of quantiles, or 0 if it is negative."""
    return max(12 * float(((a - 0.5) * (b - 0.5)).sum()) / len(a), 0) ** 2


def _chunks(matrix: Rows, rows: Ints, run: Run) -> Iterator[tuple[Ints, Any]]:
    """Float64 copies of `rows` on their own device, a few at a time."""
    most = _CHUNK_BYTES if matrix.device is None else min(_DEVICE_CHUNK_BYTES, run.spare // 8)
    step = max(1, most // (8 * matrix.shape[1]))
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        yield chunk, matrix.doubles(chunk)


def _margins(logits: Rows, columns: Ints, codes: Ints, run: Run) -> tuple[Doubles, Ints]:
    """Each label's lead over the best other class, and that class.

    The lead falls as the gradient p - y grows, and does not saturate as p does.
    """
    margins, runner_up = np.empty(len(codes)), np.empty_like(codes)
    for rows, values in _chunks(logits, np.arange(len(codes)), run):
        values, here = values[:, columns], np.arange(len(rows))
        given = here, codes[rows]
        own = values[given]
        values[given] = -np.inf
        runner_up[rows] = best = on_host(values.argmax(1), "logits")
        margins[rows] = on_host(own - values[here, best], "logits")
    return margins, runner_up


def _centrality(features: Rows, codes: Ints, rivals: list[Ints], run: Run) -> Doubles:
    """The cosine to the mean of a sample's own class, less the best one to a rival's; centred."""
    if features.device is not None:
        return _centrality_in_torch(features, codes, rivals, run)
    count = int(codes.max()) + 1
    return _core.centrality(features.native, codes, np.array(rivals), count, run.threads)


def _centrality_in_torch(features: Rows, codes: Ints, rivals: list[Ints], run: Run) -> Doubles:
    """The twin of csrc/common/centrality.cpp, so that a GPU's rows stay on it."""
    import torch

    sizes = np.bincount(codes)
    sums = features.doubles(np.zeros_like(sizes)).zero_()
    for rows, values in _chunks(features, Lists.by_key(codes, len(sizes)).items, run):
        present, counts = np.unique(codes[rows], return_counts=True)
        runs = torch.as_tensor(counts, device=values.device)
        sums[present] += torch.segment_reduce(values, "sum", lengths=runs)
    centre = sums.sum(0) / len(codes)
    sums -= sums.new_tensor(sizes)[:, None] * centre
    sums /= sums.norm(dim=1, keepdim=True) + sys.float_info.min

    cosines = np.empty((1 + len(rivals), len(codes)))
    for rows, centred in _chunks(features, np.arange(len(codes)), run):
        centred -= centre
        length = centred.norm(dim=1) + sys.float_info.min
        for out, classes in zip(cosines, [codes, *rivals], strict=True):
            products = torch.einsum("nd,nd->n", centred, sums[classes[rows]])
            out[rows] = on_host(products / length, "features")
    return np.asarray(cosines[0] - cosines[1:].max(0))
