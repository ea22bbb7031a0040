"""One continual run: corrupt a training set, deal it into experiences, learn them and score."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.continual import METHODS, Learner, metrics
from pycrust.data import corruptions, noise, scenarios
from pycrust.data.samples import Array
from pycrust.experiments.continual_presets import PRESETS
from pycrust.experiments.datasets import Data
from pycrust.experiments.sweep import Job, Report, overall

SCORES = ("accuracy", "forgetting", "purity")


@dataclass(frozen=True)
class ContinualTrial:
    """Runs jobs with a method, scenario, noise, memory, preset, size, epochs and seed, and perhaps
    a corruption and the share of images that are corrupted.

    All methods meet the same noise, experiences and initial network under the same seed.
    """

    data: Data
    device: str = "cpu"

    def __call__(self, job: Job, unfinished: Path, report: Report) -> dict[str, Any]:
        random = np.random.default_rng(job["seed"])
        preset = PRESETS[job["preset"]]
        training = self.corrupt(job, random)
        experiences = scenarios.split(training.y, job["scenario"], random)
        majors = [experience.majors for experience in experiences]
        arrivals = [experience.rows for experience in experiences]
        if joint := METHODS[job["method"]].joint:
            arrivals = [np.concatenate(arrivals)]
        corrupted = training.corrupted[np.concatenate(arrivals)]
        data = Data(training.x, training.y, self.data.x_test, self.data.y_test, self.data.classes)
        data = data.resized(job["size"] or preset.side, enlarge=bool(job["size"] or preset.model))

        learner = self._learner(job, data.x_train.shape[1:], unfinished)
        for rows in arrivals[learner.experiences :]:
            start = time.perf_counter()
            progress = partial(overall, report, learner.experiences, len(arrivals))
            learner.learn((data.x_train[rows], data.y_train[rows]), progress=progress)
            record = {
                "seconds": time.perf_counter() - start,
                "row": metrics.accuracies(learner.predict(data.x_test), data.y_test, majors),
                "purity": None if joint else metrics.purity(learner.buffer.ids, corrupted),
            }
            learner.notes.setdefault("records", []).append(record)
            learner.save(unfinished)
        return _results(learner.notes["records"], majors, data.classes)

    def corrupt(self, job: Job, random: np.random.Generator) -> noise.Training:
        """The training set as the learner gets it, at the data's own size."""
        training = noise.Training.clean(self.data.x_train, self.data.y_train)
        if (name := job.get("corruption", "none")) != "none":
            damage = corruptions.named(name, self.data.extras)
            x, touched = damage(training.x, share=job["corrupted"], seed=random)
            training = noise.Training(x, training.y, touched)
        if self.data.given is not None:
            training = noise.relabelled(training, self.data.given)
        return noise.flipped(training, job["noise"], len(self.data.classes), random)

    def _learner(self, job: Job, shape: tuple[int, ...], unfinished: Path) -> Learner:
        preset, classes = PRESETS[job["preset"]], len(self.data.classes)
        if unfinished.exists():
            model = preset.network(shape, classes, fresh=False).to(self.device)
            return Learner.load(unfinished, model, augment=preset.augment_for(shape))
        options = {key: job[key] for key in ("method", "memory", "seed", "scenario", "epochs")}
        return preset.learner(shape, classes, device=self.device, **options)


def _results(records: list[Job], majors: list[Array], classes: list[str]) -> dict[str, Any]:
    matrix = [record["row"] for record in records]
    due = range(len(majors) - len(matrix) + 1, len(majors) + 1)  # all at once, in a joint run
    return {
        "accuracy": metrics.final_accuracy(matrix),
        "forgetting": metrics.forgetting(matrix),
        "purity": records[-1]["purity"],
        "seconds": round(sum(record["seconds"] for record in records), 2),
        "matrix": matrix,
        "accuracies": [float(np.mean(row[:n])) for row, n in zip(matrix, due, strict=True)],
        "purities": [record["purity"] for record in records],
        "classes": [[classes[code] for code in group] for group in majors],
    }
