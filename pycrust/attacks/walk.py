"""The loop that every attack runs: look at the points, drop those that are done, move the rest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from pycrust.attacks.inputs import Bounds
from pycrust.attacks.target import Target, log_odds_tangent, misclassified

_REACH = 2.5  # the steps add up to this many budgets, so they can cross the ball from any start


@dataclass(frozen=True)
class Plan:
    """What an attack may do. `eps` is in the attack's own norm."""

    target: Target
    bounds: Bounds
    eps: float
    steps: int
    generator: torch.Generator
    stop_early: bool = False
    step_size: float | None = None

    @property
    def stride(self) -> float:
        return _REACH * self.eps / self.steps if self.step_size is None else self.step_size


class Walk(ABC):
    """An attack on some flat samples. Every tensor attribute has one row a sample.

    Attributes:
        origin, labels: the samples.
        point: where the attack stands.
        low, high: the L∞ ball around the origin, cut to the bounds.
    """

    spares_mistakes = False  # whether samples that the model gets wrong are left as they are

    def __init__(self, plan: Plan, origin: Tensor, labels: Tensor) -> None:
        self.plan, self.origin, self.labels, self.point = plan, origin, labels, origin
        self.bounds = plan.bounds.to(origin)
        # Short of eps by the rounding of the sum, so that no result lies outside.
        rounding = torch.finfo(origin.dtype).eps
        radius = origin.abs().mul_(-rounding).add_(plan.eps * (1 - 2 * rounding)).clamp_(min=0)
        self.low = (origin - radius).clamp_(min=self.bounds.low)
        self.high = radius.add_(origin).clamp_(max=self.bounds.high)
        self.start()

    @abstractmethod
    def start(self) -> None:
        """Set the first point and whatever else the attack keeps."""

    def look(self, last: bool) -> Tensor | None:
        """Measure the points. Return which are fooled, or None if that costs extra, for nothing."""
        if not self.plan.stop_early:
            return None
        return misclassified(self.plan.target.logits(self.point), self.labels)

    @abstractmethod
    def move(self, step: int) -> None:
        """Take one step."""

    def result(self) -> Tensor:
        return self.point

    def loss(self, logits: Tensor, points: Tensor, rows: slice) -> Tensor:
        return log_odds_tangent(logits, self.labels[rows])

    def project(self, point: Tensor) -> Tensor:
        """Bring `point` inside the budget and the bounds, in place."""
        return point.clamp_(self.low, self.high)

    def noise(self, radius: float) -> Tensor:
        return torch.empty_like(self.origin).uniform_(
            -radius, radius, generator=self.plan.generator
        )

    def run(self) -> tuple[Tensor, Tensor]:
        """The attacked samples, and which of them stopped early because they were fooled."""
        results = torch.empty_like(self.origin)
        places = torch.arange(len(results), device=results.device)
        stopped = torch.zeros_like(places, dtype=torch.bool)
        for step in range(self.plan.steps + 1):
            last = step == self.plan.steps
            fooled = self.look(last)
            if self.plan.stop_early and fooled is not None and fooled.any():
                results[places[fooled]], stopped[places[fooled]] = self.result()[fooled], True
                places = places[~fooled]
                self._keep((~fooled).nonzero()[:, 0])
            if last or not len(places):
                break
            self.move(step)
        results[places] = self.result()
        return results, stopped

    def _keep(self, rows: Tensor) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value.index_select(0, rows))
