"""The loss of one training step, with the attack on its batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pycrust.active.recipes import Recipe
from pycrust.attacks.ascent import Pgd
from pycrust.attacks.inputs import Bounds
from pycrust.attacks.target import Target, attacking
from pycrust.attacks.walk import Plan
from pycrust.models.reader import Reader
from pycrust.selection.arrays import Ints


@dataclass
class Objective:
    """Over a round's samples `x` and `y`. A batch starts with `size` labelled ones."""

    reader: Reader
    x: Tensor
    y: Tensor
    size: int
    recipe: Recipe
    bounds: Bounds
    noise: torch.Generator

    def __post_init__(self) -> None:
        # Where each sample's latest attack ended, once it has had one.
        self._latest = self.x.clone() if self.recipe.replay else None
        self._attacked = torch.zeros(len(self.x), dtype=torch.bool)

    def loss(self, rows: Ints, eps: float) -> Tensor:
        x = self._under_pgd(rows, eps) if self.recipe.batch_steps else self.x[rows]
        y, weights = self.y[rows], torch.full((len(rows),), self.recipe.gamma)
        weights[: self.size] = 1
        if self.recipe.clean:  # in the same pass, so that BatchNorm sees one mixture
            x = torch.cat([x, self.x[rows[: self.size]].to(x)])
            y = torch.cat([y, y[: self.size]])
            weights = functional.pad(weights, (0, self.size), value=self.recipe.clean)
        logits = self.reader.logits(x).float()
        losses = functional.cross_entropy(logits, y.to(logits.device), reduction="none")
        return (losses * weights.to(losses)).sum() / self.size

    def _under_pgd(self, rows: Ints, eps: float) -> Tensor:
        x, steps = self.x[rows], self.recipe.batch_steps
        with attacking(self.reader.model):
            target = Target(self.reader, x, self.y[rows])
            # A longer step would only jump between the ball's corners, and forget its start.
            plan = Plan(
                target, self.bounds, eps, steps, self.noise, step_size=eps if steps < 3 else None
            )
            walk = Pgd(plan, target.flat(x), target.labels.to(target.device))
            if self._latest is not None:
                resumed = walk.project(target.flat(self._latest[rows]))
                walk.point = resumed.where(self._attacked[rows, None].to(target.device), walk.point)
            points = walk.run()[0].view(x.shape)
        if self._latest is not None:
            self._latest[rows], self._attacked[rows] = points.to(x), True
        return points
