"""Use a network as an embedding."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from pycrust.models.arguments import as_tensor
from pycrust.models.batches import Batch, first_weight, placed
from pycrust.models.borrowing import borrowed


def embedded(network: nn.Module, x: Any) -> Any:
    """The output for a batch, in eval mode. The network and `x` are left as they were."""
    with borrowed(network) as inner, torch.no_grad():
        inputs = as_tensor(x, "x")
        return Batch.of(placed(inputs, first_weight(inner, inputs)).clone()).run(inner)
