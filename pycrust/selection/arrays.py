"""Show arrays and tensors to the engine where they lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust import _core
from pycrust._common.arrays import is_tensor as is_tensor
from pycrust._common.arrays import on_host as on_host
from pycrust.selection.run import Run

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Bools = NDArray[np.bool_]
Choices = NDArray[np.signedinteger[Any]]  # class codes

MOST_ROWS = 2**31 - 1
_LARGEST_VALUE = 1e60  # its fourth power must fit a double
_DTYPES = _core.Dtype.__members__
# In this machine's byte order. Asking a dtype for its name takes as long as checking a small array.
_ARRAY_DTYPES = {np.dtype(name): code for name, code in _DTYPES.items() if name != "bfloat16"}

gain = _core.gain  # the power of two that brings a magnitude into [0.5, 1)


def vector(value: Any, name: str, n: int) -> NDArray[Any]:
    """`value` as a host array with one entry for each of n rows."""
    array = on_host(value, name)
    if array.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must have one entry for each of {n} rows, got shape {array.shape}"
        )
    return array.reshape(n)


@dataclass(frozen=True)
class Rows:
    """A finite matrix that the engine can read."""

    values: Any  # a 2-D array or tensor
    device: Any  # a torch CUDA device, or None for the host
    native: _core.Matrix
    lowest: float  # at most 0
    magnitude: float
    copied_bytes: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def read(self, rows: Ints) -> NDArray[Any]:
        return on_host(self.values[rows], "rows")

    def doubles(self, rows: Ints) -> Any:
        """A float64 copy of some rows, on this matrix's device."""
        if self.device is None:
            return self.read(rows).astype(np.float64, copy=False)
        return self.values[rows].double()


def as_rows(data: Any, name: str, run: Run) -> Rows:
    """Check `data` in one pass. It is copied only if its dtype or layout needs that."""
    values, copied = _from_tensor(data, name) if is_tensor(data) else None, 0
    if values is None:
        given = on_host(data, name)
        _check_shape(given.shape, name)
        values = _readable(given, name, run)
        copied = 0 if values is given else values.nbytes
        dtype, device, address = _ARRAY_DTYPES[values.dtype], None, values.ctypes.data
        strides = [stride // values.itemsize for stride in values.strides]
    else:
        _check_shape(tuple(values.shape), name)
        dtype, device = _DTYPES[_dtype_name(values)], values.device if values.is_cuda else None
        address, strides = values.data_ptr(), list(values.stride())

    n, d = values.shape
    native = _core.Matrix(values, address, dtype, n, d, strides[0], strides[1])
    low, high, bad_row = run.call("checks", n, run.engine(device).inspect, native)
    if bad_row >= 0:
        raise ValueError(f"{name} must be finite, but row {bad_row} holds NaN or infinity")
    magnitude = max(-low, high)
    if magnitude > _LARGEST_VALUE:
        raise ValueError(f"{name} must stay within ±{_LARGEST_VALUE:g}, got {magnitude:g}")
    return Rows(values, device, native, low, magnitude, copied)


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or not shape[1]:
        advice = f"; flatten each sample with {name}.reshape(len({name}), -1)" * (
            len(shape) not in (0, 2)
        )
        raise ValueError(f"{name} must be 2-D (samples × features), got shape {shape}{advice}")
    if shape[0] > MOST_ROWS:
        raise ValueError(f"{name} may have {MOST_ROWS:,} rows at most, got {shape[0]:,}")


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _from_tensor(tensor: Any, name: str) -> Any:
    """The tensor to read in place, or None if NumPy can hold it."""
    if str(tensor.layout) != "torch.strided":
        raise TypeError(f"{name} must be dense, got a sparse tensor; pass {name}.to_dense()")
    if tensor.is_complex() or not (tensor.is_cuda or "bfloat" in str(tensor.dtype)):
        return None
    tensor = tensor.detach().resolve_neg() if tensor.is_cuda else tensor.detach().cpu()
    return tensor if _dtype_name(tensor) in _DTYPES else tensor.double()


def _readable(array: NDArray[Any], name: str, run: Run) -> NDArray[Any]:
    if array.dtype.kind not in "biufO":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
    if array.dtype in _ARRAY_DTYPES and array.flags.aligned:
        # Rows spread over memory are slow to read, but only a small array is worth copying.
        scattered = array.strides[1] != array.itemsize and array.shape[1] > 1
        return np.ascontiguousarray(array) if scattered and array.nbytes < run.spare / 3 else array
    dtype = np.dtype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    run.holding(array.size * dtype.itemsize)
    try:
        return array.astype(dtype, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
