"""Elastic weight consolidation."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from pycrust.consolidation.anchor import Anchor
from pycrust.consolidation.fisher import KINDS, fisher_diagonal
from pycrust.models.arguments import amount
from pycrust.models.borrowing import unwrap
from pycrust.selection import checks
from pycrust.training.loop import Part

MODES = ("online", "replace", "per-task")


class EWC(Part):
    """The penalty (strength / 2)·Σ F·(θ − θ*)² of Kirkpatrick et al. (2017).

    `consolidate` measures the Fisher diagonal F and takes the present parameters as θ*. A layer
    may grow afterwards, or be replaced by a larger one of the same name: its old rows stay
    penalised and the new ones are free. Every mode holds two copies of the parameters, however
    many tasks there are.

    Args:
        model: any classifier that `fisher_diagonal` takes.
        strength: λ, which may be changed at any time.
        mode: what `consolidate` does with earlier tasks. "online" adds their F, times `decay`, to
            the new one, with the new θ* (Schwarz et al. 2018). "replace" forgets them. "per-task"
            keeps each task's own penalty.
        decay: from 0 to 1, for "online".
        kind: the kind of Fisher information.
    """

    def __init__(
        self,
        model: nn.Module,
        strength: float = 0.5,
        *,
        mode: str = "online",
        decay: float = 1.0,
        kind: str = "empirical",
    ) -> None:
        self.strength = amount(strength, "strength")
        self.mode = checks.one_of(mode, "mode", MODES)
        self.decay = amount(decay, "decay", 1)
        self.kind = checks.one_of(kind, "kind", KINDS)
        if self.decay != 1 and mode != "online":
            raise ValueError(f'decay is for mode="online", got decay={decay} with mode="{mode}"')
        self._anchor = Anchor(unwrap(model))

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
        return self._anchor.distance() * (self.strength / 2)

    def state_dict(self) -> dict[str, Tensor]:
        """What has been consolidated, as a flat dict of tensors. The options are not in it."""
        return self._anchor.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take up a `state_dict`, once the model has the shapes that it had then."""
        self._anchor.load_state_dict(state)
