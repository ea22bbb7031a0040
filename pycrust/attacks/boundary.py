"""FAB: walk to the nearest decision boundary, linearised afresh at every step."""

import torch
from torch import Tensor

from pycrust.attacks.inputs import Bounds
from pycrust.attacks.target import misclassified, slope
from pycrust.attacks.walk import Walk

_RIVALS = 9  # the likeliest other classes, whose boundaries the first step measures
_FRESH = 2  # how many of them each later step measures again, at least
_STEADY = 0.2  # the mean |log| of the changes in steepness, up to which old ones are trusted
_PULL, _OVERSHOOT, _RETREAT = 0.1, 1.05, 0.9
_NEWTON_STEPS, _NEWTON_TOLERANCE = 32, 1e-4


class Fab(Walk):
    """Keeps the closest misclassified point inside the budget; the walk itself may leave it."""

    spares_mistakes = True

    def start(self) -> None:
        self.best = self.origin
        self.distance = torch.full_like(self.origin[:, 0], torch.inf)
        # Each rival's class, and the L1 norm of its lead's gradient when it was last measured.
        self.rivals = self.labels.new_zeros(len(self.labels), _RIVALS)
        self.steepness = self.origin.new_ones(len(self.labels), _RIVALS)

    def look(self, last: bool) -> Tensor:
        return self.distance.isfinite()

    def move(self, step: int) -> None:
        target = self.plan.target
        batches = target.batches(len(self.point))
        self.point = torch.cat([self._across(rows, first=not step) for rows in batches])
        wrong = misclassified(target.logits(self.point), self.labels)
        distance = (self.point - self.origin).abs_().amax(1)
        inside = (self.point.clamp(self.low, self.high) == self.point).all(1)
        closer = wrong & inside & (distance < self.distance)
        self.best = self.point.where(closer[:, None], self.best)
        self.distance = distance.where(closer, self.distance)
        self.point = self.origin.lerp(self.point, _RETREAT).where(wrong[:, None], self.point)

    def result(self) -> Tensor:
        return self.best

    def _across(self, rows: slice, first: bool) -> Tensor:
        """Just past the nearest boundary, and a little towards the origin."""
        point, origin = self.point[rows], self.origin[rows]
        lead, normal = self._nearest_boundary(rows, first)
        lead_at_origin = lead + (normal * (origin - point)).sum(1, keepdim=True)
        move = onto_plane(point, normal, lead, self.bounds)
        home = onto_plane(origin, normal, lead_at_origin, self.bounds)
        near, far = (m.abs().amax(1, keepdim=True).clamp(min=1e-8) for m in (move, home))
        pull = (near / (near + far)).clamp(max=_PULL)
        mixed = point.add(move, alpha=_OVERSHOOT).lerp_(origin.add(home, alpha=_OVERSHOOT), pull)
        return mixed.clamp_(self.bounds.low, self.bounds.high)

    def _nearest_boundary(self, rows: slice, first: bool) -> tuple[Tensor, Tensor]:
        """The nearest rival's lead over the label (b, 1), and that lead's gradient (b, d).

        A boundary is |lead| / steepness away. Leads come free with the logits, while a steepness
        costs a backward pass. So old ones decide which to measure, unless they prove far off.
        """
        leaf, logits = self.plan.target.traced(self.point[rows])
        own, count = self.labels[rows, None], min(_RIVALS, logits.shape[1] - 1)
        rivals, steepness = self.rivals[rows, :count], self.steepness[rows, :count]
        if first:
            rivals.copy_(logits.scatter(1, own, -torch.inf).topk(count).indices)
        leads = logits.gather(1, rivals) - logits.gather(1, own)
        order = (leads.detach().abs() / steepness).argsort(dim=1, stable=True)
        lead, normal = torch.zeros_like(leaf[:, :1]), torch.zeros_like(leaf)
        least = torch.full_like(lead, torch.inf)
        drift = lead.new_zeros(())
        for measured, place in enumerate(order.split(1, 1)):
            if not first and measured == _FRESH and drift < _STEADY * _FRESH:
                break
            rival = leads.gather(1, place)
            gradient = slope(rival, leaf, again=True)
            norm = gradient.abs().sum(1, keepdim=True) + 1e-12
            drift = drift + (norm / steepness.gather(1, place)).log().abs().mean()
            steepness.scatter_(1, place, norm)
            distance = rival.detach().abs() / norm
            nearer = distance < least
            least, lead = distance.where(nearer, least), rival.detach().where(nearer, lead)
            normal = gradient.where(nearer, normal)
        return lead, normal


def onto_plane(point: Tensor, normal: Tensor, height: Tensor, bounds: Bounds) -> Tensor:
    """The smallest L∞ move within `bounds` with normal · move = −height, or the nearest to that.

    A move of radius r gains Σ |normal| · min(r, room), which is concave and piecewise linear in r.
    Newton's method therefore climbs to the root from below in a few steps, with no sorting.
    """
    heading, weight, wanted = normal.sign() * -height.sign(), normal.abs(), height.abs()
    room = torch.where(heading > 0, bounds.high - point, point - bounds.low).clamp_(min=0)
    radius, short = torch.zeros_like(height), wanted
    for _ in range(_NEWTON_STEPS):
        rate = (room - radius).sign_().clamp_(min=0).mul_(weight).sum(1, keepdim=True)
        moving = (short > _NEWTON_TOLERANCE * wanted) & (rate > 0)
        if not moving.any():
            break
        radius = (radius + (short / rate).where(moving, 0)).nan_to_num_()
        short = wanted - room.minimum(radius).mul_(weight).sum(1, keepdim=True)
    return room.minimum(radius).mul_(heading)
