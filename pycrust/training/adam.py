"""Adam through torch's functional form.

The steps are those of `torch.optim.Adam(fused=True)`, whose hooks and checks take a tenth of a
small network's step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """Parameters that share a rate, and their moments. AdamW if the decay is `decoupled`."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, decoupled: bool) -> None:
        self._update, self._weight_decay = adamw if decoupled else adam, weight_decay
        self._states = [
            (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in parameters
        ]

    def step(self, rate: float) -> None:
        """Move the parameters that have a gradient."""
        moving = [(p.grad.to_dense(), p, *rest) for p, *rest in self._states if p.grad is not None]
        if not moving:
            return
        gradients, parameters, means, squares, steps = map(list, zip(*moving, strict=True))
        with torch.no_grad():
            self._update(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                lr=rate,
                weight_decay=self._weight_decay,
                eps=_EPSILON,
                maximize=False,
            )
