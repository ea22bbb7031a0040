"""One active-learning run: a data set's labels stand in for the person who would give them."""

import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pycrust import attacks
from pycrust.active import Learner
from pycrust.data.samples import Array
from pycrust.experiments.datasets import Data
from pycrust.experiments.networks import timm_classifier
from pycrust.experiments.sweep import Job, Report, overall
from pycrust.training.loop import seeded

SCORES = ("clean", *attacks.ROAL_ATTACKS, "worst_case")
_RECIPE_FIELDS = ("strategy", "strength", "gamma", "attacked", "order", "epochs")


class _Centred(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 2 * x - 1


class _Resized(nn.Module):
    """From values in [0, 1] to pixels from 0 to 255, at the size that a model takes."""

    def __init__(self, size: tuple[int, ...]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(255 * x, self.size, mode="bilinear")


def pretrained_network(name: str, classes: int, side: int | None = None) -> nn.Module:
    """A timm model with a new head, for images (c, h, w) with values in [0, 1].

    It resizes them to `side`, by default the size that it was trained on. That happens inside the
    network, so that an attack's budget is for the images' own pixels.
    """
    network = timm_classifier(name, classes)
    config: Any = network.get_submodule("1").pretrained_cfg
    trained = tuple(config["input_size"][1:])
    size = trained if side is None else (side, side)
    if config.get("fixed_input_size") and size != trained:
        raise ValueError(f"--model {name} takes only --image-size {trained[0]}, got {side}")
    return nn.Sequential(_Resized(size), network)


def roal_network(shape: tuple[int, ...], classes: int, width: int = 32) -> nn.Module:
    """RoAL's four convolutions and two dense layers, for images (c, h, w) with values in [0, 1].

    The paper's has a `width` of 32. Weights start as in He et al. (2015), without which a narrow
    one can collapse to a constant under attack.
    """
    channels, rows, columns = shape
    if min(rows, columns) < 4:
        raise ValueError(f"images must be at least 4 × 4 pixels, got {rows} × {columns}")
    layers: list[nn.Module] = [_Centred()]
    for before, after in ((channels, width), (width, 2 * width)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(after, after, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    layers += [nn.Flatten(), nn.Linear(2 * width * (rows // 4) * (columns // 4), 128)]
    layers += [nn.ReLU(inplace=True), nn.Linear(128, classes)]
    for layer in layers[:-1]:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(*layers)


def _row_network(shape: tuple[int, ...], classes: int, width: int) -> nn.Module:
    hidden = 4 * width
    layers = [nn.Linear(shape[0], hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden, classes))


@dataclass(frozen=True)
class ActiveTrial:
    """Runs the jobs of `pycrust active`. A recipe's field that is None keeps its own value.

    Under one seed, all recipes and strategies start from the same network and the same labels.
    """

    data: Data
    device: str = "cpu"

    def __call__(self, job: Job, unfinished: Path, report: Report) -> dict[str, Any]:
        learner, rounds = self._learner(job, unfinished), job["rounds"]
        for number in range(len(learner.history), rounds + 1):
            start = time.perf_counter()
            indices = learner.ask(job["queries"] if number else job["initial"])
            learner.tell(indices, self.data.y_train[indices])
            learner.train(progress=partial(overall, report, number, rounds + 1))
            learner.notes["seconds"] = learner.notes.get("seconds", 0) + time.perf_counter() - start
            if number == rounds or (number and job["matrix"]):
                learner.notes.setdefault("matrix", []).append(self._scores(learner.model, job))
            learner.save(unfinished)
        matrix = learner.notes["matrix"]
        confirmed = None
        if job["confirm"]:
            confirmed = self._evaluate(learner.model, job, ["apgd"], job["confirm"]).worst_case
        return {
            **{name: getattr(learner.recipe, name) for name in _RECIPE_FIELDS},
            **matrix[-1],
            "apgd": confirmed,
            "seconds": round(learner.notes["seconds"], 2),
            "by_round": {name: [row[name] for row in matrix] for name in SCORES},
            "history": [asdict(record) for record in learner.history],
        }

    @property
    def _bounds(self) -> tuple[float, float]:
        return (0, 1) if self.data.x_train.ndim == 4 else (-torch.inf, torch.inf)

    def _network(self, job: Job) -> nn.Module:
        shape, classes = self.data.x_train.shape[1:], len(self.data.classes)
        if job["model"] is None:
            return (roal_network if len(shape) == 3 else _row_network)(shape, classes, job["width"])
        if len(shape) != 3:
            raise ValueError(f"--model {job['model']} takes images, but the data has rows")
        return pretrained_network(job["model"], classes, job["image_size"])

    def _learner(self, job: Job, unfinished: Path) -> Learner:
        pool = _floating(self.data.x_train)
        with seeded(nn.Identity(), job["seed"]):
            model = self._network(job).to(self.device)
        if unfinished.exists():
            return Learner.load(unfinished, model, pool)
        names = ("recipe", "eps", "eps_l2", "seed", *_RECIPE_FIELDS)
        options = {name: job[name] for name in names if job[name] is not None}
        return Learner(model, pool, bounds=self._bounds, **options)

    def _evaluate(self, model: nn.Module, job: Job, names: Any, steps: int) -> attacks.Report:
        x, y = _floating(self.data.x_test), self.data.y_test
        options = {name: job[name] for name in ("eps", "eps_l2", "seed")}
        return attacks.evaluate(model, x, y, names, steps=steps, bounds=self._bounds, **options)

    def _scores(self, model: nn.Module, job: Job) -> dict[str, float]:
        report = self._evaluate(model, job, attacks.ROAL_ATTACKS, job["steps"])
        return {"clean": report.clean, **report.robust, "worst_case": report.worst_case}


def _floating(x: Array) -> Tensor:
    return torch.tensor(x) / 255 if x.ndim == 4 else torch.tensor(x)
