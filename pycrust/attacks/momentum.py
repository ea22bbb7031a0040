"""Attacks that remember their earlier steps: VNI-FGSM and APGD."""

from dataclasses import replace

import torch
from torch import Tensor

from pycrust.attacks.target import log_odds, misclassified
from pycrust.attacks.walk import Plan, Walk

_NEIGHBOURS, _NEIGHBOURHOOD = 5, 1.5
_FAINTEST = -50.0  # log-odds below this would round a gradient's weight to zero
_INERTIA, _RISING = 0.25, 0.75
_TARGETS = 9


class VniFgsm(Walk):
    """Nesterov momentum, corrected by how the gradient varied around the previous point."""

    def start(self) -> None:
        self.momentum = torch.zeros_like(self.origin)
        self.previous, self.gradient = self.origin, self.momentum

    def look(self, last: bool) -> Tensor | None:
        return None if self.point is self.origin else super().look(last)

    def move(self, step: int) -> None:
        # Measured a step late, so that neither the last step nor a fooled sample pays for it.
        variance = self._mean_around(self.previous) - self.gradient if step else 0
        self.gradient = self._slope(self.point.add(self.momentum, alpha=self.plan.stride))
        tuned = self.gradient + variance
        self.momentum += tuned.div_(tuned.abs().mean(1, keepdim=True)).nan_to_num_(0)
        self.previous = self.point
        self.point = self.project(self.point.add(self.momentum.sign(), alpha=self.plan.stride))

    def _slope(self, points: Tensor) -> Tensor:
        """Of the cross-entropy itself, since gradients from several points are added."""
        logits, gradient = self.plan.target.gradient(points, self.loss)
        return gradient.mul_(log_odds(logits, self.labels).clamp(min=_FAINTEST).sigmoid()[:, None])

    def _mean_around(self, centre: Tensor) -> Tensor:
        total = torch.zeros_like(centre)
        for _ in range(_NEIGHBOURS):
            total += self._slope(self.noise(_NEIGHBOURHOOD * self.plan.eps).add_(centre))
        return total.div_(_NEIGHBOURS)


class Apgd(Walk):
    """Signed steps with inertia. A sample's step halves whenever its loss stops rising."""

    spares_mistakes = True

    def start(self) -> None:
        noise = self.noise(1)
        noise *= self.plan.eps / noise.abs().amax(1, keepdim=True).clamp(min=1e-12)
        self.point = self.previous = self.project(noise.add_(self.origin))
        self.best, self.found = self.point.clone(), self.point.clone()
        self.gradient, self.best_gradient = torch.zeros_like(noise), torch.zeros_like(noise)
        self.value = self.best_value = self.checked_value = torch.full_like(noise[:, 0], -torch.inf)
        self.stride = torch.full_like(noise[:, :1], 2 * self.plan.eps)
        self.rises = torch.zeros_like(self.labels)
        self.fooled = torch.zeros_like(self.labels, dtype=torch.bool)
        self.halved = ~self.fooled
        self.gaps = checkpoints(self.plan.steps)

    def objective(self, logits: Tensor) -> Tensor:
        """The value whose gradient `loss` gives."""
        return log_odds(logits, self.labels)

    def look(self, last: bool) -> Tensor:
        if last:
            logits = self.plan.target.logits(self.point)
        else:
            logits, self.gradient = self.plan.target.gradient(self.point, self.loss)
        value, wrong = self.objective(logits), misclassified(logits, self.labels)
        better = value > self.best_value
        self.best[better], self.best_gradient[better] = self.point[better], self.gradient[better]
        self.found[wrong] = self.point[wrong]
        self.rises += value > self.value
        self.value, self.best_value = value, self.best_value.maximum(value)
        self.fooled |= wrong
        return self.fooled

    def move(self, step: int) -> None:
        if step in self.gaps:
            self._review(self.gaps[step])
        point = self.project(self.point.addcmul(self.stride, self.gradient.sign()))
        if step:
            drift = (self.point - self.previous).add_(self.point)
            point = self.project(point.lerp_(drift, _INERTIA))
        self.previous, self.point = self.point, point

    def result(self) -> Tensor:
        return self.found.where(self.fooled[:, None], self.best)

    def _review(self, gap: int) -> None:
        if gap:
            stalled = ~self.halved & (self.best_value <= self.checked_value)
            self.halved = stalled | (self.rises <= _RISING * gap)
            back = self.halved[:, None]
            self.stride = torch.where(back, self.stride / 2, self.stride)
            self.point = self.best.where(back, self.point)
            self.gradient = self.best_gradient.where(back, self.gradient)
        self.checked_value, self.rises = self.best_value, torch.zeros_like(self.rises)


class TargetedApgd(Apgd):
    """APGD on the lead of one rival class over the label. Any mistake counts as fooled."""

    def __init__(self, plan: Plan, origin: Tensor, labels: Tensor, rivals: Tensor) -> None:
        self.pairs = torch.stack([labels, rivals], 1)
        super().__init__(plan, origin, labels)

    def objective(self, logits: Tensor) -> Tensor:
        return self.loss(logits, self.point, slice(None))

    def loss(self, logits: Tensor, points: Tensor, rows: slice) -> Tensor:
        return logits.gather(1, self.pairs[rows]).diff()[:, 0]


class ApgdMulti(Apgd):
    """APGD, then a targeted run at each likely rival, on the samples that still stand.

    Nearly all that fall do so to the first few rivals, so the k-th gets 1/k of the steps.
    """

    def run(self) -> tuple[Tensor, Tensor]:
        plan = self.plan = replace(self.plan, stop_early=True)
        origin, labels = self.origin, self.labels  # a run drops rows from its attributes
        others = plan.target.logits(origin).scatter(1, labels[:, None], -torch.inf)
        ranked = others.topk(min(_TARGETS, others.shape[1] - 1)).indices
        results, fooled = super().run()
        for rank, rivals in enumerate(ranked.T, 1):
            rows = (~fooled).nonzero()[:, 0]
            if not len(rows):
                break
            share = replace(plan, steps=max(plan.steps // rank, 1))
            points, fell = TargetedApgd(share, origin[rows], labels[rows], rivals[rows]).run()
            results[rows[fell]], fooled[rows] = points[fell], fell
        return results, fooled


def checkpoints(steps: int) -> dict[int, int]:
    """The steps at which APGD reviews its progress, each with the number since the one before."""
    gap, shrink, least = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    gaps, step = {0: 0}, gap
    while step < steps:
        gaps[step] = gap
        gap = max(gap - shrink, least)
        step += gap
    return gaps
