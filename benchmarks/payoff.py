"""CoresetSampler beside a fresh random share in each epoch, at equal steps.

    python benchmarks/payoff.py --data DIR [DATA SET ...]

Every run of a data set has the same network, optimiser, batch size and cosine schedule. The true
labels serve only for testing and for the column that draws right labels alone. Times are process
times on one thread. A * marks the set whose training rows helped to choose the sampler's constants.
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import labelled
import numpy as np
import realdata
import torch
from torch import nn
from torch.nn import functional

import pycrust

BATCH, EPOCHS, SHARES, SEEDS = 64, 20, (0.1, 0.25, 0.5), (1, 2, 3)
SIDE = 24  # of the images, once shrunk
FLIPS = 0.3


@dataclass
class Task:
    x: torch.Tensor
    y: np.ndarray
    x_test: torch.Tensor
    y_test: np.ndarray
    network: Callable[[], nn.Module]
    rate: float = 3e-3
    crowd: dict[str, np.ndarray] = field(default_factory=dict)
    embedding: np.ndarray | None = None


def network(channels=1):
    """Two convolutions and a hidden layer."""
    layers = [nn.Conv2d(channels, 16, 5, 3, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    layers += [nn.Conv2d(16, 32, 3, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(32 * 3 * 3, 64), nn.ReLU(), nn.Linear(64, 10)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def images(data, n=None, crop=slice(None), **more):
    def shrunk(pixels):
        x = torch.tensor(pixels[:, crop, crop]) / 255
        x = x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2)
        return functional.interpolate(x, SIDE, mode="bilinear", antialias=True)

    x, x_test = shrunk(data["x_train"][:n]), shrunk(data["x_test"])
    y, y_test = data["y_train"][:n], data["y_test"]
    return Task(x, y, x_test, y_test, lambda: network(x.shape[1]), **more)


def cifar10(folder):
    features = labelled.cifar10(folder)
    return images(realdata.shared(folder, "cifar10"), crowd=features.crowd, embedding=features.x)


def banking77(folder):
    data = labelled.embeddings(folder, "banking77")
    x, x_test = torch.tensor(data.x), torch.tensor(data.x_test)
    return Task(x, data.y, x_test, data.y_test, lambda: nn.Linear(384, 77), rate=0.1)


TASKS = {
    "CIFAR-10*": cifar10,
    "Fashion-MNIST": lambda folder: images(realdata.fashion_mnist(), 10_000),
    "MSTAR": lambda folder: images(realdata.shared(folder, "mstar"), crop=slice(24, 72)),
    "Banking77": banking77,
}


class RandomShare:
    """k of `rows`, drawn anew in each pass."""

    def __init__(self, rows, k, seed):
        self.rows, self.k, self.random = rows, k, np.random.default_rng(seed)

    def __iter__(self):
        return iter(np.resize(self.random.permutation(self.rows), self.k).tolist())

    def length(self, epoch):
        return self.k


def train(model, x, y, sampler, epochs, rate=3e-3):
    """Yield after each epoch."""
    optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True)
    steps = sum(math.ceil(sampler.length(epoch) / BATCH) for epoch in range(epochs))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for epoch in range(epochs):
        model.train()
        for batch in torch.tensor(list(sampler)).split(BATCH):
            optimiser.zero_grad()
            functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimiser.step()
            schedule.step()
        yield epoch


@torch.no_grad()
def accuracy(model, x, y):
    predicted = torch.cat([model.eval()(batch).argmax(1) for batch in x.split(256)])
    return (predicted == torch.as_tensor(y)).float().mean().item()


def run(task, given, drawn_by, share, seed):
    """The last epoch's test accuracy, and the seconds without testing."""
    torch.manual_seed(seed)
    model, y, start = task.network(), torch.tensor(given), time.process_time()
    if drawn_by in ("random", "right"):
        rows = np.flatnonzero((given == task.y) | (drawn_by == "random"))
        sampler = RandomShare(rows, round(share * len(y)), seed)
    else:
        embedding = task.embedding if drawn_by == "embedding" else None
        options = {"embedding": embedding, "seed": seed, "threads": 1}
        sampler = pycrust.CoresetSampler(model, (task.x, y), share, **options)
    list(train(model, task.x, y, sampler, EPOCHS, task.rate))
    seconds = time.process_time() - start
    return accuracy(model, task.x_test, task.y_test), seconds


def labellings(task, seeds):
    """For each kind of labels, those of each seed."""
    flipped = [labelled.flip(task.y, "uniform", FLIPS, np.random.default_rng(s)) for s in seeds]
    crowd = {name: [labels] * len(seeds) for name, labels in task.crowd.items()}
    return {"clean": [task.y] * len(seeds), f"flips {FLIPS:.0%}": flipped, **crowd}


def compare(task, name, labels, seeds):
    """Yield the cells of each share's row."""

    def runs(drawn_by, share, count=None):
        pairs = list(zip(labels, seeds, strict=True))[:count]
        return np.array([run(task, given, drawn_by, share, seed) for given, seed in pairs])

    noisy = name != "clean"
    everything = runs("random", 1.0, 1)[0] if noisy else None
    # With few wrong labels, not even the right ones alone gain much.
    very_noisy = (labels[0] != task.y).mean() > 0.2
    others = ["embedding", "right"] if very_noisy and task.embedding is not None else []
    for share in SHARES:
        base, ours = runs("random", share), runs("sampler", share)
        gains = [found[:, 0] - base[:, 0] for found in (ours, *(runs(o, share) for o in others))]
        cells = [
            f"{gain.mean():+.3f} ± {gain.std() / max(len(gain) - 1, 1) ** 0.5:.3f}"
            for gain in gains
        ]
        cells = [f"{share:.0%}", f"{base[:, 0].mean():.3f}", *cells, *[""] * (3 - len(gains))]
        score, seconds = ours.mean(0)
        cells.append(f"{seconds / base[:, 1].mean():.2f}")
        yield [
            *cells,
            f"{score - everything[0]:+.3f} in {seconds / everything[1]:.2f}" if noisy else "",
        ]


def rows(folder, names=tuple(TASKS), seeds=SEEDS):
    """Print the table. `folder` holds cifar10.npz, mstar.npz and the files of features."""
    head = ["Data", "Labels", "Kept", "Random", "Sampler", "With `embedding`", "Right labels only"]
    head += ["Time", "Beside all the data"]
    print("|", " | ".join(head), "|\n" + "|---" * len(head) + "|")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for title in names:
            task = TASKS[title](folder)
            run(task, task.y, "sampler", 0.01, 0)  # pays for what torch loads on first use
            for name, labels in labellings(task, seeds).items():
                for cells in compare(task, name, labels, seeds):
                    print("|", " | ".join([title, name, *cells]), "|", flush=True)
    finally:
        torch.set_num_threads(threads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=list(TASKS), help="by default, all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    rows(options.data, options.names or TASKS, options.seeds)
