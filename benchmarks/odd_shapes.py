"""Shapes that nothing was tuned for, and plain versions of what pycrust does on them."""

from typing import NamedTuple

import faiss
import numpy as np
from scipy.spatial import KDTree
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin
from test_exact_speed import lazy_greedy, numpy_distances, numpy_greedy

BATCH = 1000


class Shape(NamedTuple):
    x: np.ndarray
    k: int
    groups: np.ndarray | None  # the classes, where the shape is about those
    labels: np.ndarray  # for the functions that need some; a fifth are drawn at random


def shape(n, d, k, groups=None, dtype=np.float32, distinct=None):
    random = np.random.default_rng(7)
    clusters = random.integers(20, size=n) if groups is None else groups
    centres = random.standard_normal((clusters.max() + 1, d))
    x = (centres[clusters] + random.standard_normal((n, d))) * np.arange(1, d + 1) ** -0.5
    if distinct:
        copies = random.zipf(1.5, n) % distinct
        x, clusters = x[copies], clusters[copies]
    labels = clusters % 10 if groups is None else groups
    wrong = np.flatnonzero(random.random(n) < 0.2)
    labels = labels.copy()
    labels[wrong] = labels[random.permutation(wrong)]
    return Shape(x.astype(dtype), k, groups, labels)


SHAPES = {
    "50 rows": lambda: shape(50, 32, 10),
    "300 rows": lambda: shape(300, 32, 30),
    "1,000 classes of 50": lambda: shape(50_000, 128, 5000, np.arange(50_000) % 1000),
    "one class holds 95%": lambda: shape(
        6000, 128, 600, np.maximum(np.arange(6000) // 30 - 189, 0)
    ),
    "d=2": lambda: shape(5000, 2, 100),
    "d=4,096": lambda: shape(2500, 4096, 100),
    "k=n/2": lambda: shape(5000, 64, 2500),
    "k=2": lambda: shape(5000, 64, 2),
    "heavy duplicates": lambda: shape(5000, 64, 100, distinct=200),
    "float64": lambda: shape(4000, 256, 200, dtype=np.float64),
    "float16": lambda: shape(4000, 256, 200, dtype=np.float16),
}


def by_class(pick, x, labels, k):
    x = x.astype(np.float32, copy=False)
    if labels is None:
        return pick(x, k)
    classes = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    shares = [min(round(k * len(rows) / len(x)), len(rows)) for rows in classes]
    return [rows[pick(x[rows], m)] for rows, m in zip(classes, shares, strict=True) if m]


def numpy_central(x, k):
    return np.argsort(numpy_distances(x).sum(1))[:k]


def numpy_gradients(x, logits, labels, k, groups):
    """The greedy on factored gradients, which no library offers."""
    residuals = np.exp(logits - logits.max(1, keepdims=True))
    residuals /= residuals.sum(1, keepdims=True)
    residuals[np.arange(len(x)), labels] -= 1

    def pick(rows, k):
        h, r = rows[:, : x.shape[1]], rows[:, x.shape[1] :]
        d = h @ h.T
        d += 1
        d *= r @ r.T
        squares = d.diagonal().copy()
        d *= -2
        d += squares
        d += squares[:, None]
        return lazy_greedy(np.sqrt(np.maximum(d, 0, out=d), out=d), k)

    return by_class(pick, np.hstack([x, residuals]), groups, k)


def neighbours(x, count):
    """By whichever is fastest there: a k-d tree, one triangle of NumPy's products, or FAISS."""
    if x.shape[1] < 8:
        return KDTree(x).query(x, count, workers=-1)[1]
    if len(x) > 40 * x.shape[1]:
        return faiss.knn(x, x, count)[1]
    products = x @ x.T
    products -= products.diagonal() / 2
    return np.argpartition(products, -count)[:, -count:]


def plain_vote(x, labels):
    """The share of each row's neighbours that have its label: one count, and no noise model."""
    count = min(32, round(2 * len(x) ** 0.5))
    return (
        labels[neighbours(x.astype(np.float32, copy=False), count + 1)] == labels[:, None]
    ).mean(1)


def plain_robust(x, labels, k):
    support = plain_vote(x, labels)
    trusted = support >= np.quantile(support, 0.2)
    return by_class(numpy_greedy, x[trusted], labels[trusted], k)


def minibatch_kmeans(x, k):
    """K-means gives centres, not rows, so it gets a second pass to snap them."""
    model, batch = MiniBatchKMeans(k, random_state=0, compute_labels=False), max(BATCH, k)
    for at in range(0, len(x), batch):
        model.partial_fit(x[at : at + batch])
    return pairwise_distances_argmin(model.cluster_centers_, x)
