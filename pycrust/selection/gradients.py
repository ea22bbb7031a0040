"""Per-sample gradients of a classifier's last layer, kept as their two factors."""

from typing import Any

import numpy as np

from pycrust._common.labels import class_numbers
from pycrust.selection import checks
from pycrust.selection.arrays import as_rows, is_tensor, on_host
from pycrust.selection.run import Run

FORMS = ("parameters", "logits", "input")


class Gradients:
    """The cross-entropy gradients of n samples at a linear head with C classes and D inputs.

    A sample's gradient is (p − y) ⊗ [h, 1], so n·(C + D) numbers stand for all n·C·(D + 1), and
    `select` never forms more.

    Args:
        features: n × D, the head's inputs h. An array or a tensor, read in place.
        logits: n × C, its outputs, on the same device.
        labels: n class numbers below C, or one-hot rows.
        form: the gradient with respect to the head's "parameters", its "logits" (p − y), or its
            "input" (Wᵀ(p − y)).
        weight: the C × D matrix W, which only the "input" form needs.
        bias: whether the head has a bias.

    Attributes:
        features, logits: as given. CPU tensors become arrays where NumPy has their dtype.
        labels: n int64 class numbers.
        residuals: n × C float32, p − y.
    """

    def __init__(
        self,
        features: Any,
        logits: Any,
        labels: Any,
        *,
        form: str = "parameters",
        weight: Any = None,
        bias: bool = True,
    ) -> None:
        self.form = checks.one_of(form, "form", FORMS)
        self.bias = checks.flag(bias, "bias")
        run = Run.of(memory_limit=1 << 60)
        inputs, outputs = as_rows(features, "features", run), as_rows(logits, "logits", run)
        n, classes = outputs.shape
        if inputs.shape[0] != n or inputs.device != outputs.device:
            raise ValueError(
                "features and logits must have the same rows on the same device, got "
                f"{inputs.shape[0]} on {inputs.device or 'cpu'} "
                f"and {n} on {outputs.device or 'cpu'}"
            )
        self.features, self.logits = inputs.values, outputs.values
        self.labels = class_numbers(labels, classes, rows=range(n))
        self.weight = weight
        if form == "input":
            shape = None if weight is None else tuple(np.shape(weight))
            if shape != (classes, inputs.shape[1]):
                raise ValueError(
                    f'form="input" needs weight, the head\'s {classes} × {inputs.shape[1]} matrix; '
                    f"got {shape}"
                )
            self.weight = np.array(on_host(weight, "weight"), np.float64)

        if outputs.device is None:
            self.residuals: Any = np.empty((n, classes), np.float32)
            address = self.residuals.ctypes.data
        else:
            import torch

            self.residuals = torch.empty((n, classes), dtype=torch.float32, device=outputs.device)
            address = self.residuals.data_ptr()
        engine = run.engine(outputs.device)
        run.call("gradients", n, engine.residuals, outputs.native, self.labels, address)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        n, classes = self.residuals.shape
        return (
            f"Gradients(n={n}, classes={classes}, D={self.features.shape[1]}, form={self.form!r})"
        )

    def dense(self) -> Any:
        """The gradients as float32 rows, in an array or, from CUDA inputs, a tensor.

        "parameters" gives n × C·(D + 1): each row is a C × (D + 1) matrix with the bias last
        (C × D without one). "logits" gives n × C, and "input" n × D.
        """
        residuals, on_gpu = self.residuals, is_tensor(self.residuals)
        if self.form == "logits":
            return residuals.clone() if on_gpu else residuals.copy()
        if self.form == "input":
            if not on_gpu:
                return residuals @ self.weight.astype(np.float32)
            wide = residuals.double()  # out of reach of TF32 and autocast
            return (wide @ wide.new_tensor(self.weight)).float()
        if on_gpu:
            from pycrust.selection import cuda

            return cuda.dense(self.features, residuals, self.bias)
        features = on_host(self.features, "features")
        (n, classes), width = residuals.shape, features.shape[1]
        out = np.empty((n, classes, width + self.bias), np.float32)
        np.multiply(residuals[:, :, None], features[:, None, :], out=out[:, :, :width])
        out[:, :, width:] = residuals[:, :, None]
        return out.reshape(n, classes * (width + self.bias))
