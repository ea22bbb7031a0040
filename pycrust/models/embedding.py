"""Use a network as an embedding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from pycrust.models.arguments import as_tensor
from pycrust.models.batches import Batch, first_weight, placed
from pycrust.models.borrowing import borrowed


def embedded(network: nn.Module, function: Callable[[Any], Any], x: Any) -> Any:
    """`function(x)`, where that is `network` or a method of it, in eval mode and without a trace.

    The network itself gets a tensor on its device. What a method takes is its author's affair.
    """
    with borrowed(network) as inner:
        if function is not network:
            return function(x)
        inputs = as_tensor(x, "x")
        with torch.no_grad():
            return Batch.of(placed(inputs, first_weight(inner, inputs))).run(inner)
