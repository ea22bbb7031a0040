"""The engine of a GPU, on torch's current stream and with scratch memory from torch."""

import torch

from pycrust import _core
from pycrust.selection.arrays import as_rows
from pycrust.selection.run import Run


def engine(device: torch.device) -> _core.Engine:
    """An engine to use at once: it keeps the stream that is current now."""
    gpu = _gpu(device)
    return _core.cuda_engine(gpu)


def dense(features: torch.Tensor, residuals: torch.Tensor, bias: bool) -> torch.Tensor:
    """Each row's outer product of residuals (n × C) and features (n × D): n × C·(D + bias)."""
    run = Run.of()
    inputs, errors = as_rows(features, "features", run), as_rows(residuals, "residuals", run)
    n, classes = errors.shape
    out = residuals.new_empty((n, classes * (inputs.shape[1] + bias)), dtype=torch.float32)
    _core.cuda_dense(_gpu(features.device), inputs.native, errors.native, bias, out.data_ptr())
    return out


def _gpu(device: torch.device) -> _core.Gpu:
    if not _core.with_cuda:
        raise RuntimeError(
            f"got a tensor on {device}, but pycrust was built without CUDA; reinstall it with "
            "nvcc on the PATH, or pass tensor.cpu()"
        )
    # Torch then stays on this device if the thread's own has no context yet. The engine's way back
    # would create one there, which takes hundreds of MB of a GPU that may be somebody else's.
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream().cuda_stream
    return _core.Gpu(
        device.index, stream, lambda size: torch.empty(size, dtype=torch.uint8, device=device)
    )
