"""Choose `robust`'s defaults on held-out training data. No test set is used.

    python benchmarks/continual_defaults.py --data DIR --output FOLDER [--seeds 200 201]

Each alternative is a change to the defaults, and meets the same splits, noise and initial
networks. An interrupted run resumes from FOLDER.
"""

import argparse
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import realdata

import pycrust
from pycrust.cli.terminal import aligned
from pycrust.continual import Jitter
from pycrust.experiments import sweep, tables
from pycrust.experiments.continual import ContinualTrial
from pycrust.experiments.continual_presets import PRESETS
from pycrust.experiments.datasets import Data
from pycrust.replay.spaces import input_space
from pycrust.selection.run import Run

ROBUST, BELIEF = "pycrust.continual.methods.robust", "pycrust.replay.belief"
RATES = "pycrust.training.defaults"
NO_MIRROR = {"small": replace(PRESETS["small"], augment=Jitter())}
ALTERNATIVES = {
    "defaults": {},
    "half the rates": {f"{RATES}._FROM_SCRATCH": 4e-3, f"{RATES}._LOGIT_STEP": 0.075},
    "no mirror": {"pycrust.experiments.continual.PRESETS": NO_MIRROR},
    "keep from trust 0.5": {f"{BELIEF}._SURE": 0.5},
    "keep from trust 0.9": {f"{BELIEF}._SURE": 0.9},
    "no margin": {f"{ROBUST}._MARGIN": 0},
    "relabel from 0.8": {f"{ROBUST}._RELABEL": 0.8},
    "no smoothing": {f"{ROBUST}._SMOOTHING": 0},
}
# The data, and the share of labels that are flipped.
PROBLEMS = {
    "mstar 40%": ("mstar", 0.4),
    "fashion 40%": ("fashion", 0.4),
    "features crowd": ("features", 0.0),
    "photos clean": ("photos", 0.0),
}
TRAINED = {"fashion": 2500, "features": 8000, "photos": 2500}
HELD_OUT, POSES = 2000, 25
FIXED = {"scenario": "blurry", "memory": 200, "preset": "small", "size": None, "epochs": None}


@cache
def training_set(name, folder):
    """Inputs, labels, and the crowd's labels if the learner gets those."""
    if name == "fashion":
        data = realdata.fashion_mnist()
        return data["x_train"][:, None], data["y_train"], None
    data = realdata.shared(folder, "mstar" if name == "mstar" else "cifar10")
    if name == "features":
        rows = realdata.shared(folder, "cifar10_features")["h_train"].astype(np.float32)
        return rows, data["y_train"], data["worse_label"]
    x = data["x_train"][:, None] if name == "mstar" else data["x_train"].transpose(0, 3, 1, 2)
    return x, data["y_train"], None


def whole_poses(x, y, random):
    """A fifth of each vehicle's poses, as a mask.

    Chips are a degree apart, so one that is held out alone leaves its twin behind. The file has no
    angles: a pose is the dozen chips that are nearest to one of the class's medoids.
    """
    space, held = input_space(x, Run.of()).features.values, np.zeros(len(y), bool)
    for label in np.unique(y):
        rows = space[y == label]
        poses = (rows @ rows[pycrust.select(rows, POSES).indices].T).argmax(1)
        held[y == label] = random.permutation(POSES)[poses] < POSES // 5
    return held


def split(name, folder, seed):
    (x, y, given), random = training_set(name, folder), np.random.default_rng([seed, 1])
    if name == "mstar":
        mask = whole_poses(x, y, random)
        held, trained = np.flatnonzero(mask), np.flatnonzero(~mask)
    else:
        held, trained, _ = np.split(
            random.permutation(len(y)), [HELD_OUT, HELD_OUT + TRAINED[name]]
        )
    return Data(x, y, x[held], y[held], list("0123456789"), given).training_rows(trained)


@dataclass(frozen=True)
class Trial:
    folder: Path

    def __call__(self, job, unfinished, report):
        name, noise = PROBLEMS[job["problem"]]
        trial = ContinualTrial(split(name, self.folder, job["seed"]))
        with ExitStack() as changes:
            for constant, value in ALTERNATIVES[job["choice"]].items():
                changes.enter_context(mock.patch(constant, value))
            return trial(FIXED | job | {"method": "robust", "noise": noise}, unfinished, report)


def comparison(runs):
    """The defaults' accuracy, each alternative's gain, and its mean gain ± standard error."""
    groups = tables.grouped(runs, ["choice"])
    problems = list(dict.fromkeys(run["problem"] for run in runs))
    scores = {
        choice: np.reshape([run["accuracy"] for run in group], (len(problems), -1))
        for (choice,), group in groups.items()
    }
    base = scores.pop("defaults")
    rows = [["", *problems, "all"], ["defaults", *(f"{mean:.3f}" for mean in base.mean(1)), ""]]
    for choice, score in scores.items():
        gain = score - base
        overall = f"{gain.mean():+.4f} ± {gain.std(ddof=1) / gain.size**0.5:.4f}"
        rows.append([choice, *(f"{mean:+.3f}" for mean in gain.mean(1)), overall])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[200, 201])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--choices", nargs="+", choices=ALTERNATIVES, default=list(ALTERNATIVES))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    choices = ["defaults", *options.choices]
    jobs = sweep.grid(choice=choices, problem=options.problems, seed=options.seeds)
    folder = sweep.claim(options.output)
    runs = sweep.sweep(Trial(options.data), jobs, folder, processes=options.jobs)
    print("\n".join(aligned(comparison(runs))))


if __name__ == "__main__":
    main()
