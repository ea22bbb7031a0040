"""Any array, tensor or column as a NumPy array."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def on_host(value: Any, name: str) -> NDArray[Any]:
    """`value` as a NumPy array; a copy only if it is not in host memory in a NumPy dtype."""
    if is_tensor(value):
        value = value.float() if "bfloat" in str(value.dtype) else value
        return np.asarray(value.numpy(force=True))
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} must be dense, got a sparse matrix; pass {name}.toarray()")
    if getattr(value, "_mask", None) is not None and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; fill or drop them")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
