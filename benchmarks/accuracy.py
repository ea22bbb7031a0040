"""How good a training set each selector picks under label noise.

    python benchmarks/accuracy.py {crowd,pixels,fitted} --data DIR

Each figure is the test accuracy of logistic regression on the picks and their given labels, or the
share of those labels that is right. No selector sees a clean label, apart from the reference
column that says so. Tables come out as Markdown.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import realdata
from labelled import cifar10, flip
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import pycrust

CLASSES = 10
PIXEL_ROWS = 5000
NOISES = [("clean", 0.0), ("symmetric", 0.2), ("symmetric", 0.4), ("pair", 0.2), ("pair", 0.4)]
IMBALANCED_NOISES = [("clean", 0.0), ("symmetric", 0.4), ("pair", 0.4)]


def score(x, given, true, picks, x_test, y_test):
    """Accuracy and purity."""
    model = LogisticRegression(alpha=0.1, max_iter=300).fit(x[picks], given[picks])
    return model.score(x_test, y_test), np.mean(given[picks] == true[picks])


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def crowd(folder, seeds):
    """CIFAR-10 embeddings with the crowd's labels; only `random` depends on the seed."""
    data = cifar10(folder)
    x, x_test, true, y_test = data.x, data.x_test, data.y, data.y_test
    methods = {"random": seeds, "medoids": [0], "central": [0], "robust": [0]}
    print_head("Labels", "k", *methods, "medoids on the right labels only")
    for name, given in [*reversed(data.crowd.items()), ("clean", true)]:
        for k in [200, 1000]:
            cells = []
            for method, repeats in methods.items():
                picks = [pycrust.select(x, k, labels=given, method=method, seed=s) for s in repeats]
                scores = [score(x, given, true, p.indices, x_test, y_test) for p in picks]
                cells.append("{:.3f} / {:.3f}".format(*np.mean(scores, axis=0)))
            right = np.flatnonzero(given == true)
            ideal = pycrust.select(x[right], k, labels=true[right], method="medoids").indices
            ceiling, _ = score(x, given, true, right[ideal], x_test, y_test)
            print_row(name, k, *cells, f"{ceiling:.3f}")


def pixel_sets(folder):
    mstar = realdata.shared(folder, "mstar")
    for split in ["x_train", "x_test"]:
        mstar[split] = mstar[split][:, 24:72, 24:72]
    yield "Fashion-MNIST", realdata.fashion_mnist()
    yield "MNIST", realdata.shared(folder, "mnist")
    yield "MSTAR", mstar


def draw(y, imbalance, rng):
    """Some rows, with class sizes that fall geometrically by the factor `imbalance`."""
    rows = rng.permutation(len(y))[:PIXEL_ROWS]
    kept = imbalance ** -(rng.permutation(CLASSES) / (CLASSES - 1))
    return rows[rng.random(len(rows)) < kept[y[rows]]]


def pixels(folder, seeds, k):
    """Raw pixels with flipped labels: mean and standard error over the seeds."""
    methods = ["random", "medoids", "robust"]
    print_head("Data", "Imbalance", "Labels", *methods, "robust − random", "Purity of robust")
    cases = [(1, *noise) for noise in NOISES] + [(20, *noise) for noise in IMBALANCED_NOISES]
    for name, data in pixel_sets(folder):
        images, test = (data[s].reshape(len(data[s]), -1) for s in ["x_train", "x_test"])
        centre = images.mean(0).astype(np.float32)
        length = np.linalg.norm(images[:PIXEL_ROWS] - centre, axis=1).mean()
        x_test = (test - centre) / length
        for imbalance, noise, rate in cases:
            scores = np.empty((len(methods), len(seeds), 2))
            for column, seed in enumerate(seeds):
                rng = np.random.default_rng(seed)
                rows = draw(data["y_train"], imbalance, rng)
                x, true = (images[rows] - centre) / length, data["y_train"][rows]
                given, count = flip(true, noise, rate, rng), min(k, len(rows) // 2)
                for row, method in enumerate(methods):
                    picks = pycrust.select(
                        images[rows], count, labels=given, method=method, seed=seed
                    )
                    scores[row, column] = score(
                        x, given, true, picks.indices, x_test, data["y_test"]
                    )
            accuracy = scores[:, :, 0]
            print_row(
                name,
                f"{imbalance}:1",
                f"{noise} {rate:.0%}" if rate else noise,
                *map(spread, [*accuracy, accuracy[-1] - accuracy[0]]),
                f"{scores[-1, :, 1].mean():.2f}",
            )


def fitted(seed):
    """Purity of `coreset` while a small CNN learns 40% of flipped labels by heart."""
    import payoff
    import torch
    from torch import nn

    fashion, rng = realdata.fashion_mnist(), np.random.default_rng(seed)
    x, true = torch.tensor(fashion["x_train"][:3000, None]) / 255, fashion["y_train"][:3000]
    given, true = torch.tensor(flip(true, "uniform", 0.4, rng)), torch.tensor(true)
    torch.manual_seed(seed)
    model = nn.Sequential()
    for inputs, outputs in (1, 16), (16, 32):
        block = nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs)
        model.extend([*block, nn.ReLU()])
    model.extend([nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)])
    selectors = {
        "medoids": {"method": "medoids"},
        "central": {"method": "central"},
        "robust": {},
        "robust, pixels as embedding": {"embedding": x.flatten(1)},
    }
    print_head("Epochs", "Given labels fitted", *selectors)
    everything = payoff.RandomShare(np.arange(len(x)), len(x), seed)
    for epoch, _ in enumerate(payoff.train(model, x, given, everything, 30, rate=2e-3)):
        if epoch + 1 in (3, 9, 15, 30):
            picks = [pycrust.coreset(model, (x, given), 300, **o) for o in selectors.values()]
            purities = [f"{(given == true)[p.indices].float().mean():.2f}" for p in picks]
            print_row(epoch + 1, f"{payoff.accuracy(model, x, given):.0%}", *purities)


def spread(values):
    return f"{values.mean():.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["crowd", "pixels", "fitted"])
    parser.add_argument("--data", type=Path, default=Path(), help="folder of the .npz files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104, 105])
    parser.add_argument("-k", type=int, default=200, help="picks for pixels, up to half the rows")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if options.table == "crowd":
        crowd(options.data, options.seeds)
    elif options.table == "fitted":
        fitted(options.seeds[0])
    else:
        pixels(options.data, options.seeds, options.k)


if __name__ == "__main__":
    main()
