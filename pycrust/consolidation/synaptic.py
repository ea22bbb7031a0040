"""Synaptic intelligence."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pycrust.consolidation.anchor import Anchor, corner, entries, grown
from pycrust.consolidation.terms import widened
from pycrust.models.arguments import amount
from pycrust.models.borrowing import unwrap
from pycrust.training.loop import Part


class SynapticIntelligence(Part):
    """The penalty strength·Σ Ω·(θ − θ*)² of Zenke et al. (2017).

    A parameter's importance Ω is how much its moves lowered the loss, over the square of the way
    that it went, so it needs no pass over the data. In each step, add `penalty()` to the loss,
    and call `before_step` after the backward pass and `after_step` after the optimiser's step.
    Call `consolidate` when a task ends. Layers may grow between steps, as under `EWC`.

    Args:
        model: any network.
        strength: c, which may be changed between steps.
        damping: ξ, which is added to that square to bound the importance.
    """

    def __init__(self, model: nn.Module, strength: float = 0.1, *, damping: float = 0.1) -> None:
        self.strength = amount(strength, "strength")
        self.damping = amount(damping, "damping")
        if not damping:
            raise ValueError(f"damping must be above 0, got {damping}")
        self._anchor = Anchor(unwrap(model))
        self._gain: dict[str, Tensor] = {}  # ω: the fall in the loss that is due to each value
        self._way: dict[str, Tensor] = {}
        self._step: dict[str, tuple[Tensor, Tensor, Tensor]] | None = None
        self._is_penalised = False

    @property
    def importance(self) -> dict[str, Tensor]:
        """Ω by parameter name; empty at first."""
        return dict(self._anchor.importance)

    def penalty(self) -> Tensor:
        """A scalar to add to the loss; zero until something has been consolidated."""
        self._is_penalised |= torch.is_grad_enabled()
        return self._anchor.distance() * self.strength

    @torch.no_grad()
    def before_step(self) -> None:
        """Note the parameters and their gradients, less the penalty's share."""
        self._step = {}
        for name, parameter in self._anchor.network.named_parameters():
            if parameter.grad is None:
                continue
            start, gradient = widened(parameter).clone(), widened(parameter.grad.to_dense()).clone()
            if self._is_penalised and (centre := self._anchor.centre.get(name)) is not None:
                gap, importance = corner(start, centre) - centre, self._anchor.importance[name]
                corner(gradient, centre).addcmul_(importance, gap, value=-2 * self.strength)
            self._step[name] = parameter, start, gradient
        self._is_penalised = False

    @torch.no_grad()
    def after_step(self) -> None:
        """Credit each parameter with what its move has gained."""
        if self._step is None:
            raise RuntimeError("after_step needs before_step, called ahead of the optimiser's step")
        for name, (parameter, start, gradient) in self._step.items():
            move = parameter - start
            # A gradient scaler skips the steps whose gradients overflow.
            _fitted(self._gain, name, move).addcmul_(gradient.nan_to_num_(0, 0, 0), move, value=-1)
            _fitted(self._way, name, move).add_(move)
        self._step = None

    def consolidate(self) -> None:
        """End a task: protect what the steps since the last call have gained."""
        if not self._gain:
            raise RuntimeError(
                "there is nothing to consolidate: call before_step and after_step in each step"
            )
        gains = {n: gain / (self._way[n].square() + self.damping) for n, gain in self._gain.items()}
        self._anchor.move(gains, keep=1)
        self._gain, self._way = {}, {}

    def state_dict(self) -> dict[str, Tensor]:
        """What has been consolidated and the task under way, as a flat dict of tensors."""
        parts = {"gain": self._gain, "way": self._way}
        return self._anchor.state_dict() | {
            f"{part}.{name}": tensor.clone(memory_format=torch.contiguous_format)
            for part, tensors in parts.items()
            for name, tensor in tensors.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take up a `state_dict`, once the model has the shapes that it had then."""
        gain, way = entries(state, "gain"), entries(state, "way")
        if {n: t.shape for n, t in gain.items()} != {n: t.shape for n, t in way.items()}:
            raise ValueError("state is damaged: its gain and way entries do not match")
        self._anchor.held(gain)
        self._anchor.load_state_dict(state)
        self._gain, self._way, self._step = gain, way, None


def _fitted(sums: dict[str, Tensor], name: str, like: Tensor) -> Tensor:
    """`sums[name]`, after following its parameter to a new shape or device."""
    old = sums.get(name)
    if old is None or (old.shape, old.device) != (like.shape, like.device):
        sums[name] = grown(old, like)
    return sums[name]
