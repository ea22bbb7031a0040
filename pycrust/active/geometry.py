"""Strategies that spread their picks over the last layer's features, on the native engine."""

import math

import numpy as np
import torch
from torch import Tensor

from pycrust import Gradients, select
from pycrust.active.survey import Survey, entropy, gap, softmax
from pycrust.active.uncertainty import highest
from pycrust.selection import spread
from pycrust.selection.arrays import Doubles, Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import as_space
from pycrust.selection.trust.ranks import places

_LLOYD_STEPS = 10
_LEAST_CHOICE = 2  # candidates for each pick, so that near copies are never all asked for
_IN_DOUBT = 3  # over 1 + the labels a class: a share of the pool. See docs/active-results.md


def k_center(survey: Survey, k: int) -> Ints:
    """Again and again, the sample farthest from all that is labelled (Sener and Savarese 2018)."""
    features = survey.features(with_taken=True)[0]
    space = as_space(features, "euclidean", "features", survey.run)
    return spread.farthest_first(space, k, np.arange(len(survey.free), len(space)), survey.run)


def badge(survey: Survey, k: int) -> Ints:
    """k-means++ on the gradients for the predicted labels (Ash et al. 2020), kept factored."""
    features, logits = survey.features()
    gradients = Gradients(features, logits, logits.argmax(1), bias=False)
    sizes = torch.as_tensor(gradients.residuals).norm(dim=1) * features.norm(dim=1)
    space = as_space(gradients, "sqeuclidean", "gradients", survey.run)
    return spread.kmeans_seeds(space, k, int(sizes.argmax()), survey.run)


def medoids(survey: Survey, k: int) -> Ints:
    """k-medoids in which a sample weighs its entropy, and labelled ones cover their neighbours."""
    features, logits = survey.features(with_taken=True)
    return _cover(survey, features, _floored(entropy(softmax(logits))), k)


def margin_medoids(survey: Survey, k: int) -> Ints:
    """k-medoids of the closest calls, among fewer of them as the labels grow.

    With m labels a class, a model's boundaries may be off by about 1/m of the pool, so that is the
    share in which its margins cannot tell which label is worth more. The picks cover that share:
    all of the pool at first, and in the end little more than the k smallest margins.
    """
    features, logits = survey.features(with_taken=True, any_model=True)
    closeness, n = 1 - gap(softmax(logits)), len(survey.free)
    share = _IN_DOUBT / (1 + len(survey.taken) / logits.shape[1])
    counted = np.arange(len(features)) >= n
    counted[highest(closeness[:n], min(n, _LEAST_CHOICE * k + math.ceil(share * n)))] = True
    return _cover(survey, features, _floored(closeness) * counted, k)


def cluster(survey: Survey, k: int) -> Ints:
    """The sample of highest entropy in each of k clusters."""
    features, logits = survey.features()
    return _one_each(kmeans(features, k, survey.run)[0], entropy(softmax(logits)).numpy(), k)


def representative(survey: Survey, k: int) -> Ints:
    """The sample nearest to the centre of each of k clusters."""
    homes, distances = kmeans(survey.features()[0], k, survey.run)
    return _one_each(homes, -distances.astype(np.float64), k)


def kmeans(features: Tensor, k: int, run: Run) -> tuple[Ints, Floats]:
    """Each row's cluster, and its squared distance from the centre in the engine's unit."""
    n = len(features)
    space = as_space(features, "sqeuclidean", "features", run)
    seeds = spread.kmeans_seeds(space, k, int(run.random(1).integers(n)), run)
    # The engine measures within one matrix, so the centres follow the rows. It reads them in
    # place, and a mean never leaves the range that it has checked.
    both = torch.cat([features, features[seeds]])
    space, centres = as_space(both, "sqeuclidean", "features", run), both[n:]
    blocks = Lists.single(np.arange(n, n + k)), Lists.single(np.arange(n))
    homes = np.full(n, -1)
    for _ in range(_LLOYD_STEPS):
        nearest, distances = space.nearest(*blocks, 1, run)
        if np.array_equal(homes, homes := nearest[:, 0] - n):
            break
        members = torch.from_numpy(homes).to(both.device)
        sums = torch.zeros_like(centres).index_add_(0, members, features)
        sizes = members.bincount(minlength=k)[:, None]
        centres.copy_(torch.where(sizes > 0, sums / sizes, centres))
    return homes, distances[:, 0]


def _floored(doubt: Tensor) -> Doubles:
    """Positive weights, so that a model without doubt still covers the pool."""
    weights: Doubles = doubt.numpy()
    return weights + (1e-6 * float(weights.max()) or 1)


def _cover(survey: Survey, features: Tensor, weights: Doubles, k: int) -> Ints:
    """Weighted k-medoids of the free rows, beside the taken ones that follow them."""
    taken = np.arange(len(survey.free), len(features))
    seed = survey.run.seed
    picks = select(features, k, solver="approximate", sample_weight=weights, keep=taken, seed=seed)
    return picks.indices


def _one_each(homes: Ints, priority: Doubles, k: int) -> Ints:
    """Each cluster's best, and then runners-up if some clusters are empty."""
    return np.lexsort((-priority, places(priority, homes)))[:k]
