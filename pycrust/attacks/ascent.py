"""Attacks that step along one gradient: PGD in two norms, FGSM and Jitter."""

import torch
from torch import Tensor
from torch.nn import functional

from pycrust.attacks.target import misclassified, refuse_nan
from pycrust.attacks.walk import Walk

_JITTER_SCALE, _JITTER_NOISE = 10.0, 0.1


class Pgd(Walk):
    """Signed steps from a random start."""

    def start(self) -> None:
        self.point = self.project(self.noise(self.plan.eps).add_(self.origin))

    def look(self, last: bool) -> Tensor | None:
        if last:
            return super().look(last)
        logits, self.gradient = self.plan.target.gradient(self.point, self.loss)
        if self.plan.stop_early:
            return misclassified(logits, self.labels)
        refuse_nan(logits)
        return None

    def direction(self) -> Tensor:
        return self.gradient.sign_()

    def move(self, step: int) -> None:
        self.point = self.project(self.point.add(self.direction(), alpha=self.plan.stride))


class Fgsm(Pgd):
    """From the sample itself. Its one step is cut to the budget."""

    def start(self) -> None:
        self.point = self.origin


class PgdL2(Pgd):
    """Steps of one Euclidean length, inside a Euclidean ball."""

    def start(self) -> None:
        # Short of eps by the rounding of the norm and of the sum with the origin.
        rounding = torch.finfo(self.origin.dtype).eps
        shrunk = self.plan.eps * (1 - 64 * rounding) - rounding * _length(self.origin)
        self.radius = shrunk.clamp_(min=0)
        heading = torch.empty_like(self.origin).normal_(generator=self.plan.generator)
        distance = torch.empty_like(self.radius).uniform_(generator=self.plan.generator)
        self.point = self.project(self.origin + _unit(heading) * (distance * self.radius))

    def direction(self) -> Tensor:
        return _unit(self.gradient)

    def project(self, point: Tensor) -> Tensor:
        change = point.sub_(self.origin)
        change *= (self.radius / _length(change)).nan_to_num_(1).clamp_(max=1)
        return change.add_(self.origin).clamp_(self.bounds.low, self.bounds.high)


class Jitter(Pgd):
    """PGD on the squared error of rescaled, noisy probabilities."""

    def loss(self, logits: Tensor, points: Tensor, rows: slice) -> Tensor:
        labels = self.labels[rows]
        largest = logits.abs().amax(1, keepdim=True).clamp(min=1e-12)
        noise = torch.empty_like(logits).normal_(0, _JITTER_NOISE, generator=self.plan.generator)
        shares = (_JITTER_SCALE * logits / largest).softmax(1) + noise
        error = (shares - functional.one_hot(labels, logits.shape[1])).square().mean(1)
        # Once a sample is fooled, a smaller change scores higher.
        change = (points - self.origin[rows]).abs().amax(1)
        return error / change.where((logits.argmax(1) != labels) & (change > 0), 1)


def _length(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True).sqrt_()  # torch's norm sums less accurately


def _unit(rows: Tensor) -> Tensor:
    rows = rows / rows.abs().amax(1, keepdim=True)  # or the squares of a faint gradient vanish
    return rows.div_(_length(rows)).nan_to_num_(0)
