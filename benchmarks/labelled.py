"""Real classification data, and the kinds of wrong labels that the benchmarks put on it."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import realdata
from scipy.spatial.distance import cdist

MLBENCH = Path("/usr/lib/R/site-library/mlbench/data")
PIXEL_ROWS = 10_000


@dataclass
class Labelled:
    """Rows with clean labels. `crowd` holds labels that people gave, by name."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray | None = None
    y_test: np.ndarray | None = None
    crowd: dict[str, np.ndarray] = field(default_factory=dict)


def embeddings(folder, name, labels=None):
    """Centred rows of unit length."""
    data = realdata.shared(folder, f"{name}_features") | (labels or {})
    train, test = (data[split].astype(np.float32) for split in ("h_train", "h_test"))
    centred = [rows - train.mean(0) for rows in (train, test)]
    train, test = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in centred)
    return Labelled(train, data["y_train"], test, data["y_test"])


def cifar10(folder):
    labels = realdata.shared(folder, "cifar10")
    data = embeddings(folder, "cifar10", labels)
    data.crowd = {"crowd 9%": labels["aggre_label"], "crowd 41%": labels["worse_label"]}
    return data


def pixels(data, crop=slice(None)):
    """Centred pixels, scaled so that a row's mean length is 1."""
    train, test = (data[s][:PIXEL_ROWS, crop, crop] for s in ("x_train", "x_test"))
    train, test = (images.reshape(len(images), -1).astype(np.float32) for images in (train, test))
    centre = train.mean(0)
    length = np.linalg.norm(train - centre, axis=1).mean()
    y, y_test = (data[s][:PIXEL_ROWS] for s in ("y_train", "y_test"))
    return Labelled((train - centre) / length, y, (test - centre) / length, y_test)


def mlbench(name, target):
    """A table of the UCI repository, from Debian's r-cran-mlbench, in its own units."""
    import pandas as pd
    import rdata

    with warnings.catch_warnings(action="ignore"):  # the files name no encoding
        table = rdata.read_rda(MLBENCH / f"{name}.rda")[name]
    y = np.unique(table.pop(target).astype(str), return_inverse=True)[1]
    return Labelled(pd.get_dummies(table, drop_first=True).to_numpy(np.float32), y)


def wine():
    from sklearn.datasets import load_wine

    return Labelled(*load_wine(return_X_y=True))


FEATURES = {
    "CIFAR-10": cifar10,
    "CIFAR-100": lambda folder: embeddings(folder, "cifar100"),
    "Banking77": lambda folder: embeddings(folder, "banking77"),
    "MSTAR": lambda folder: pixels(realdata.shared(folder, "mstar"), slice(24, 72)),
    "Fashion-MNIST": lambda folder: pixels(realdata.fashion_mnist()),
    "MNIST": lambda folder: pixels(realdata.shared(folder, "mnist")),
}
TABLES = {
    "Vehicle": lambda folder: mlbench("Vehicle", "Class"),
    "wine": lambda folder: wine(),
    "Satellite": lambda folder: mlbench("Satellite", "classes"),
    "DNA": lambda folder: mlbench("DNA", "Class"),
    "HouseVotes84": lambda folder: mlbench("HouseVotes84", "Class"),
}


def flip(y, noise, rate, rng):
    """Move a share of the labels to the next class ("pair"), or to any other."""
    classes = y.max() + 1
    shift = 1 if noise == "pair" else rng.integers(1, classes, len(y))
    return np.where(rng.random(len(y)) < rate, (y + shift) % classes, y)


def confuse(x, y, rate, rng):
    """Move a share of the labels to one of the three other classes with the nearest means."""
    apart = cdist(x, [x[y == c].mean(0) for c in range(y.max() + 1)])
    apart[np.arange(len(y)), y] = np.inf
    nearest = apart.argsort(1)[np.arange(len(y)), rng.integers(min(3, y.max()), size=len(y))]
    return np.where(rng.random(len(y)) < rate, nearest, y)


def labellings(data, seed):
    """Each kind of labels for `data`, by name."""
    rng = np.random.default_rng(seed)
    return {
        "clean": data.y,
        "uniform 5%": flip(data.y, "uniform", 0.05, rng),
        "uniform 40%": flip(data.y, "uniform", 0.4, rng),
        "pair 20%": flip(data.y, "pair", 0.2, rng),
        "confused 20%": confuse(data.x, data.y, 0.2, rng),
        **data.crowd,
    }
