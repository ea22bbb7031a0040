"""Split values into low and high by a mixture of two Gaussians."""

import numpy as np
from numpy.typing import ArrayLike

from pycrust.selection.arrays import Doubles

_STEPS, _TOLERANCE, _VARIANCE_FLOOR = 10, 1e-2, 5e-4


def low_share(values: ArrayLike) -> Doubles:
    """Each value's posterior under the component with the lower mean; 1 if all are equal."""
    x = np.asarray(values, np.float64)
    if x.min() == x.max():
        return np.ones(len(x))
    x = (x - x.min()) / (x.max() - x.min())
    split = x.mean()
    for _ in range(_STEPS):  # two-means, as the start
        split = (x[x <= split].mean() + x[x > split].mean()) / 2
    shares, before = np.stack([x <= split, x > split]).astype(np.float64), -np.inf
    for _ in range(_STEPS + 1):
        mass = shares.sum(1, keepdims=True) + 1e-12
        means = shares @ x[:, None] / mass
        squares = (x - means) ** 2
        variances = (shares * squares).sum(1, keepdims=True) / mass + _VARIANCE_FLOOR
        joint = np.log(mass / np.sqrt(variances)) - squares / (2 * variances)
        total = np.logaddexp(*joint)
        shares = np.exp(joint - total)
        if abs(total.mean() - before) < _TOLERANCE:
            break
        before = total.mean()
    low: Doubles = shares[means.argmin()]
    return low
