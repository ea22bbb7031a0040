"""Run a user's model and hand it back as it came."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

from pycrust.locks import model_lock

# By class name, so that recognising a wrapper never imports its package.
_WRAPPED_ATTRIBUTE = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "DifferentiallyPrivateDistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
    "AbstractGradSampleModule": "_module",
}


def unwrap(model: nn.Module) -> nn.Module:
    """Return the network inside any compiled, data-parallel or Opacus wrappers.

    A forward pass of DDP's wrapper waits for the other ranks; one of the network does not.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for kind in type(model).__mro__:
        if kind.__name__ in _WRAPPED_ATTRIBUTE:
            return unwrap(getattr(model, _WRAPPED_ATTRIBUTE[kind.__name__]))
    return model


@contextmanager
def borrowed(model: nn.Module, *, seed: int | None = None) -> Iterator[nn.Module]:
    """Yield the unwrapped model in eval mode, and undo what running it changes.

    Restored on the way out, also after an error: each submodule's mode, persistent buffers,
    `requires_grad` and the global random state. `.grad` stays untouched as long as the caller
    differentiates with `torch.autograd.grad`, never `backward`. Compiled parts run eagerly,
    because compiled code skips hooks that were added later. Threads take turns.

    `seed` seeds the global generators for the duration, which fixes random augmentations.
    """
    network = unwrap(model)
    with model_lock(), ExitStack() as stack:
        stack.enter_context(_private_random_state(network, seed))
        stack.enter_context(_kept_buffers(network))
        stack.enter_context(_eval_mode(network))
        if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled; the import is slow.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield network


@contextmanager
def _eval_mode(network: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in network.modules()]
    trainable = [(parameter, parameter.requires_grad) for parameter in network.parameters()]
    try:
        network.eval()
        yield
    finally:
        # Some modules override train() to drop a cache or unmerge weights, so it has to run.
        for module, training in modes:
            if module.training != training:
                module.train(training)
        # It recurses, though, and may have overwritten a submodule that has two parents.
        for module, training in modes:
            module.training = training
        for parameter, requires_grad in trainable:
            if parameter.requires_grad != requires_grad:
                parameter.requires_grad = requires_grad


@contextmanager
def _kept_buffers(network: nn.Module) -> Iterator[None]:
    """Quantisation observers and the like update their statistics even in eval mode."""
    saved = [
        (module, name, buffer, buffer.detach().clone())
        for module in network.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in getattr(module, "_non_persistent_buffers_set", ())
        and not nn.parameter.is_lazy(buffer)
    ]
    try:
        yield
    finally:
        for module, name, buffer, before in saved:
            # Through .data, so that a backward pass still to come sees no in-place change.
            if buffer.shape == before.shape and buffer.layout == torch.strided:
                if not buffer.is_inference():
                    buffer.data.copy_(before)
            else:
                buffer.data = before
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)


@contextmanager
def _private_random_state(network: nn.Module, seed: int | None) -> Iterator[None]:
    """Data sets draw their augmentations from torch, NumPy and `random` alike."""
    devices = {p.device for p in network.parameters() if p.device.type not in ("cpu", "meta")}
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch_state = torch.get_rng_state()
    device_states = {d: torch.get_device_module(d).get_rng_state(d) for d in devices}
    try:
        if seed is not None:
            seed %= 2**32
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        torch.set_rng_state(torch_state)
        for device, state in device_states.items():
            torch.get_device_module(device).set_rng_state(state, device)
