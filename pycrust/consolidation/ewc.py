"""Elastic weight consolidation."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pycrust.consolidation.anchor import Anchor
from pycrust.consolidation.fisher import KINDS, fisher_diagonal
from pycrust.models.arguments import amount
from pycrust.models.borrowing import unwrap
from pycrust.selection import checks
from pycrust.training.loop import Part

MODES = ("online", "replace", "per-task")

_VERSION = 2
_FORMER_STRENGTH = 0.5  # the default of version 1, whose states hold no strength
# A parameter's stiffness is λ·F, the penalty's curvature. The mean was tuned on digits, MNIST and
# CIFAR-100 features. SGD diverges once its rate times a stiffness passes 2, hence the limit.
_MEAN_STIFFNESS, _MOST_STIFFNESS = 0.1, 10.0
_LEAST_MEAN = 1e-30  # keeps λ within single precision


class EWC(Part):
    """The penalty (strength / 2)·Σ F·(θ − θ*)² of Kirkpatrick et al. (2017).

    `consolidate` measures the Fisher diagonal F and takes the present parameters as θ*. A layer
    may grow afterwards, or be replaced by a larger one of the same name: its old rows stay
    penalised and the new ones are free. Every mode holds two copies of the parameters, however
    many tasks there are.

    Args:
        model: any classifier that `fisher_diagonal` takes.
        strength: λ, which may be changed at any time. F shrinks by orders of magnitude as a network
            grows or fits its data, so no number suits all. None makes λ·F average 0.1 over the
            parameters whose F is not zero, and cuts it to at most 10.
        mode: what `consolidate` does with earlier tasks. "online" adds their F, times `decay`, to
            the new one, with the new θ* (Schwarz et al. 2018). "replace" forgets them. "per-task"
            keeps each task's own penalty.
        decay: from 0 to 1, for "online".
        kind: the kind of Fisher information.
    """

    def __init__(
        self,
        model: nn.Module,
        strength: float | None = None,
        *,
        mode: str = "online",
        decay: float = 1.0,
        kind: str = "empirical",
    ) -> None:
        self.strength = strength
        self.mode = checks.one_of(mode, "mode", MODES)
        self.decay = amount(decay, "decay", 1)
        self.kind = checks.one_of(kind, "kind", KINDS)
        if self.decay != 1 and mode != "online":
            raise ValueError(f'decay is for mode="online", got decay={decay} with mode="{mode}"')
        self._anchor = Anchor(unwrap(model), _VERSION)

    @property
    def strength(self) -> float:
        """The λ in force. Assign a number to fix it, or None to have it follow F."""
        if (fixed := self._fixed_strength) is not None:
            return fixed
        mean = self._anchor.mean
        return _MEAN_STIFFNESS / max(mean, _LEAST_MEAN) if mean else _FORMER_STRENGTH

    @strength.setter
    def strength(self, value: float | None) -> None:
        self._given_strength = None if value is None else amount(value, "strength")
        self._loaded_strength: float | None = None

    @property
    def _fixed_strength(self) -> float | None:
        return self._loaded_strength if self._given_strength is None else self._given_strength

    @property
    def fisher(self) -> dict[str, Tensor]:
        """F by parameter name, summed over the tasks that are kept; empty at first."""
        return dict(self._anchor.importance)

    def consolidate(self, data: Any, **options: Any) -> None:
        """Protect what the model now does on `data`. `options` go to `fisher_diagonal`."""
        fisher = fisher_diagonal(self._anchor.network, data, **{"kind": self.kind, **options})
        if not any(values.any() for values in fisher.values()):
            warnings.warn(
                "the Fisher information is zero on this data, so EWC protects nothing of it",
                stacklevel=2,
            )
        if self.mode == "per-task":
            self._anchor.add(fisher)
        else:
            self._anchor.move(fisher, keep=self.decay if self.mode == "online" else 0)

    def penalty(self) -> Tensor:
        """A scalar to add to the loss; zero until something has been consolidated."""
        strength = self.strength
        most = _MOST_STIFFNESS / strength if self._fixed_strength is None else None
        return self._anchor.distance(most) * (strength / 2)

    def state_dict(self) -> dict[str, Tensor]:
        """What has been consolidated, and a fixed strength, as a flat dict of tensors."""
        state = self._anchor.state_dict()
        if (fixed := self._fixed_strength) is not None:
            state["strength"] = torch.tensor(fixed, dtype=torch.float64)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take up a `state_dict`, once the model has the shapes that it had then.

        Its strength applies unless this object was given one.
        """
        stored = state.get("strength")
        strength = None if stored is None else amount(float(stored), "the state's strength")
        self._anchor.load_state_dict(state)
        self._loaded_strength = _FORMER_STRENGTH if state["version"] == 1 else strength
