"""Strategies that go by the model's predictions. Each returns k places among the free samples."""

import numpy as np
import torch
from torch import Tensor

from pycrust.active import survey as readings
from pycrust.active.survey import Survey
from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.trust.ranks import places

_BINS = 50
_CANDIDATES, _JUDGES, _OUTCOMES = 2048, 256, 10  # of expected error reduction
_VALUES_AT_ONCE = 1 << 20


def highest(scores: Tensor, k: int) -> Ints:
    """The places of the k highest, in order; ties go to the first."""
    values: Floats = -scores.cpu().numpy()
    best = np.flatnonzero(values <= np.partition(values, k - 1)[k - 1])
    return best[values[best].argsort(kind="stable")[:k]]


def random(survey: Survey, k: int) -> Ints:
    return survey.run.random().choice(len(survey.free), k, replace=False)


def entropy(survey: Survey, k: int) -> Ints:
    return highest(_entropies(survey), k)


def margin(survey: Survey, k: int) -> Ints:
    """The smallest gap between the two likeliest classes."""
    return highest(survey.scores(lambda p: (-readings.gap(p),))[0], k)


def mc_dropout(survey: Survey, k: int) -> Ints:
    """The entropy of the mean prediction under dropout (Gal et al. 2017)."""
    return highest(survey.dropout_entropies()[0], k)


def bald(survey: Survey, k: int) -> Ints:
    """How much the passes under dropout disagree (Houlsby et al. 2011)."""
    total, within = survey.dropout_entropies()
    return highest(total - within, k)


def mcp(survey: Survey, k: int) -> Ints:
    """The closest calls at each boundary between two classes, in turns (Shen et al. 2020)."""

    def boundary(probabilities: Tensor) -> tuple[Tensor, Tensor]:
        top, classes = probabilities.topk(2)
        return classes[:, 0] * probabilities.shape[1] + classes[:, 1], top[:, 1] / top[:, 0]

    pairs, priority = (column.numpy() for column in survey.scores(boundary))
    turns = places(priority, np.unique(pairs, return_inverse=True)[1])
    return np.lexsort((-priority, turns))[:k]


def dre(survey: Survey, k: int) -> Ints:
    """A random batch with the pool's own histogram of entropies (Guo et al. 2022)."""
    entropies = _entropies(survey).numpy()
    bins = np.digitize(entropies, np.linspace(entropies.min(), entropies.max(), _BINS + 1)[1:-1])
    quotas = -(-k * np.bincount(bins) // len(bins))
    turns = places(survey.run.random().random(len(bins)), bins)
    drawn = np.flatnonzero(turns < quotas[bins])
    return drawn[np.lexsort((turns[drawn], -bins[drawn]))[:k]]  # the surplus is the most certain


def expected_error(survey: Survey, k: int) -> Ints:
    """The labels expected to leave the least doubt about the pool (Roy and McCallum 2001).

    Learning a label is one step of the last layer, sized to move the sample's own logits by y − p.
    The candidates, and the samples that judge them, are random parts of a large pool.
    """
    features, logits = survey.features()
    order: Ints = survey.run.random().permutation(len(logits))
    candidates, judges = np.sort(order[: max(_CANDIDATES, 4 * k)]), order[-_JUDGES:]
    step = max(1, _VALUES_AT_ONCE // (_JUDGES * _OUTCOMES * logits.shape[1]))
    judging = features[judges], logits[judges]
    confidence = [
        _confidence_after(features[rows], logits[rows], *judging)
        for rows in np.split(candidates, range(step, len(candidates), step))
    ]
    return candidates[highest(torch.cat(confidence), k)]


def _confidence_after(h: Tensor, z: Tensor, judge_h: Tensor, judge_z: Tensor) -> Tensor:
    """For each candidate (h, z), the judges' mean top probability, expected over its label."""
    p = z.softmax(1)
    chances, labels = p.topk(min(_OUTCOMES, p.shape[1]))
    reach = (h @ judge_h.T + 1) / (h.square().sum(1, keepdim=True) + 1)  # candidate, judge
    moves = torch.nn.functional.one_hot(labels, p.shape[1]) - p[:, None]  # candidate, label, class
    after = torch.addcmul(judge_z.T, moves[..., None], reach[:, None, None])
    top = after.sub_(after.amax(2, keepdim=True)).exp_().sum(2).reciprocal_()
    return (top.mean(2) * chances).sum(1) / chances.sum(1)


def _entropies(survey: Survey) -> Tensor:
    return survey.scores(lambda p: (readings.entropy(p),))[0]
