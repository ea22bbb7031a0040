"""Give a model its images with the channels last, if it takes them that way."""

from collections.abc import Callable

import torch
from torch import Tensor

Arrange = Callable[[Tensor], Tensor]


class Channels:
    """A CPU convolves and pools far faster with the channels last, but `view` may refuse that."""

    def __init__(self, last: bool) -> None:
        self._last = last

    def run[T](self, function: Callable[[Arrange], T]) -> T:
        """Call `function` with a way to copy each input into the layout that serves."""
        if self._last:
            try:
                return function(_channels_last)
            except RuntimeError:
                self._last = False
        return function(_contiguous)


def _channels_last(x: Tensor) -> Tensor:
    # Not `contiguous`, which leaves the strides of a single channel ambiguous.
    return x.clone(memory_format=torch.channels_last) if x.ndim == 4 else _contiguous(x)


def _contiguous(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)
