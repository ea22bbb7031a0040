"""One poisoned run: trigger a share of one class, keep its labels, learn, and score."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.data import noise
from pycrust.data.samples import Array
from pycrust.experiments.backdoor.chips import Chips
from pycrust.experiments.backdoor.trigger import Trigger
from pycrust.experiments.continual import ContinualTrial
from pycrust.experiments.continual_presets import PRESETS
from pycrust.experiments.datasets import Data
from pycrust.experiments.sweep import Job, Report

AXES = ("poison", "method")
SCORES: tuple[str, ...] = ("stored_poison", "purity", "accuracy", "precision", "recall")
SCORES += ("triggered_accuracy", "triggered_precision", "triggered_recall")


@dataclass(frozen=True, kw_only=True)
class PoisonedTrial(ContinualTrial):
    """Runs a ContinualTrial's jobs, with "poison" in the place of "noise".

    `triggered` is `data` with the trigger on every image, of which training takes a share of the
    class `target`. Under one seed, a larger share poisons the chips of a smaller one and more.
    """

    triggered: Data
    target: int

    @classmethod
    def of(cls, chips: Chips, trigger: Trigger, target: int, device: str = "cpu") -> PoisonedTrial:
        data = replace(chips.data, extras={})
        x_train = trigger.added(data.x_train, chips.train)
        triggered = replace(data, x_train=x_train, x_test=trigger.added(data.x_test, chips.test))
        return cls(data, device, triggered=triggered, target=target)

    def __call__(self, job: Job, unfinished: Path, report: Report) -> dict[str, Any]:
        results = super().__call__(job, unfinished, report)
        preset, tests = PRESETS[job["preset"]], {"": self.data, "triggered_": self.triggered}
        side, enlarge = job["size"] or preset.side, bool(job["size"] or preset.model)
        for prefix, data in tests.items():
            x = data.resized(side, enlarge=enlarge).x_test
            learner = self._learner(job, x.shape[1:], unfinished)
            found = scores(learner.predict(x), data.y_test, self.target)
            results |= {prefix + name: value for name, value in found.items()}
        purity = results["purity"]
        stored = None if purity is None else round((1 - purity) * len(learner.buffer))
        return results | {"stored_poison": stored}

    def corrupt(self, job: Job, random: np.random.Generator) -> noise.Training:
        members = random.permutation(np.flatnonzero(self.data.y_train == self.target))
        rows = members[: round(job["poison"] * len(members))]
        training = noise.Training.clean(self.data.x_train.copy(), self.data.y_train)
        training.x[rows], training.corrupted[rows] = self.triggered.x_train[rows], True
        return training


def scores(predicted: Array, true: Array, target: int) -> dict[str, float | None]:
    """Accuracy, and the target's precision and recall. Precision needs a prediction of it."""
    hits, called = predicted == true, predicted == target
    return {
        "accuracy": float(hits.mean()),
        "precision": float(hits[called].mean()) if called.any() else None,
        "recall": float(hits[true == target].mean()),
    }
