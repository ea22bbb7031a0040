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


def train(model, x, y, sampler, epochs, rate=3e-3, loader=None):
    """Yield after each epoch: the seconds that the sampler took to name its samples."""
    optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True)
    steps = sum(math.ceil(sampler.length(epoch) / BATCH) for epoch in range(epochs))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(epochs):
        model.train()
        start = time.process_time()
        batches = loader or ((x[i], y[i]) for i in torch.tensor(list(sampler)).split(BATCH))
        drawing = time.process_time() - start
        for inputs, labels in batches:
            optimiser.zero_grad()
            functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
            schedule.step()
        yield drawing


@torch.no_grad()
def accuracy(model, x, y):
    predicted = torch.cat([model.eval()(batch).argmax(1) for batch in x.split(256)])
    return (predicted == torch.as_tensor(y)).float().mean().item()


def run(task, given, drawn_by, share, seed):
    """The last epoch's test accuracy, the seconds without testing, and those spent on drawing."""
    torch.manual_seed(seed)
    model, y, loader, start = task.network(), torch.tensor(given), None, time.process_time()
    if drawn_by in ("random", "right"):
        rows = np.flatnonzero((given == task.y) | (drawn_by == "random"))
        sampler = RandomShare(rows, round(share * len(y)), seed)
    else:
        options = {"seed": seed, "threads": 1, "relabel": drawn_by == "relabel"}
        options["embedding"] = None if drawn_by == "sampler" else task.embedding
        sampler = pycrust.CoresetSampler(model, (task.x, y), share, **options)
        loader = sampler.loader(batch_size=BATCH) if drawn_by == "relabel" else None
    drawing = time.process_time() - start
    drawing += sum(train(model, task.x, y, sampler, EPOCHS, task.rate, loader))
    seconds = time.process_time() - start
    return accuracy(model, task.x_test, task.y_test), seconds, drawing


def labellings(task, seeds):
    """For each kind of labels, those of each seed."""
    flipped = [labelled.flip(task.y, "uniform", FLIPS, np.random.default_rng(s)) for s in seeds]
    crowd = {name: [labels] * len(seeds) for name, labels in task.crowd.items()}
    return {"clean": [task.y] * len(seeds), f"flips {FLIPS:.0%}": flipped, **crowd}


def difference(ours, base):
    gains = ours[:, 0] - base[:, 0]
    return f"{gains.mean():+.3f} ± {gains.std() / max(len(gains) - 1, 1) ** 0.5:.3f}"


def compare(task, name, labels, seeds):
    """Yield the cells of each share's row."""

    def runs(drawn_by, share, count=None):
        pairs = list(zip(labels, seeds, strict=True))[:count]
        return np.array([run(task, given, drawn_by, share, seed) for given, seed in pairs])

    everything = None if name == "clean" else runs("random", 1.0, 1)[0]
    # With few wrong labels, not even the right ones alone gain much.
    embedded = task.embedding is not None and (labels[0] != task.y).mean() > 0.2
    for share in SHARES:
        base, ours = runs("random", share), runs("sampler", share)
        cells = [f"{share:.0%}", f"{base[:, 0].mean():.3f}", difference(ours, base)]
        for other in ("embedding", "relabel", "right"):
            cells.append(difference(runs(other, share), base) if embedded else "")
        score, seconds, _ = ours.mean(0)
        if everything is None:
            yield [*cells, ""]
        else:
            yield [*cells, f"{score - everything[0]:+.3f} in {seconds / everything[1]:.2f}"]


def times(task, seed):
    """For each share, a run's time over that of its training steps, which a random loop takes too.

    Both come from one run, so a machine whose speed drifts moves them alike.
    """
    (given,) = labellings(task, [seed])[f"flips {FLIPS:.0%}"]
    for share in SHARES:
        _, seconds, drawing = run(task, given, "sampler", share, seed)
        yield f"{seconds / (seconds - drawing):.2f}"


def print_table(head, lines):
    print("\n|", " | ".join(head), "|\n" + "|---" * len(head) + "|")
    for cells in lines:
        print("|", " | ".join(cells), "|", flush=True)


def rows(folder, names=tuple(TASKS), seeds=SEEDS):
    """Print the tables. `folder` holds cifar10.npz, mstar.npz and the files of features."""
    tasks = {title: TASKS[title](folder) for title in names}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for task in tasks.values():
            run(task, task.y, "sampler", 0.01, 0)  # pays for what torch loads on first use
        print_table(
            ["Time", *(f"{share:.0%} kept" for share in SHARES)],
            ([title, *times(task, seeds[0])] for title, task in tasks.items()),
        )
        head = ["Data", "Labels", "Kept", "Random", "Sampler", "With `embedding`", "And `relabel`"]
        print_table(
            [*head, "Right labels only", "Beside all the data"],
            (
                [title, name, *cells]
                for title, task in tasks.items()
                for name, labels in labellings(task, seeds).items()
                for cells in compare(task, name, labels, seeds)
            ),
        )
    finally:
        torch.set_num_threads(threads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=list(TASKS), help="by default, all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    rows(options.data, options.names or TASKS, options.seeds)
