"""A script for an environment with no extras: everything that a device needs runs on NumPy."""

from importlib.util import find_spec

import numpy as np

import pycrust

assert not any(map(find_spec, ["torch", "faiss", "scipy"]))
rng = np.random.default_rng(0)
true = np.arange(3000) % 3
x = 6 * np.eye(8)[true] + rng.normal(size=(3000, 8))
y = np.where(rng.random(3000) < 0.3, (true + 1) % 3, true)
np.save("x.npy", x)
np.save("y.npy", y)

stream, buffer = pycrust.StreamSelector(30), pycrust.ReplayBuffer(30)
stream.add(x, y)
stream.save("stream.safetensors")
buffer.update(x, y)
for picks in [
    pycrust.select(x, 30, labels=y).indices,
    pycrust.select(pycrust.Gradients(x, x[:, :3] / 3, y), 30).indices,
    pycrust.StreamSelector.load("stream.safetensors").result().indices,
    buffer.ids,
]:
    assert len(set(picks)) == 30
    assert np.mean(y[picks] == true[picks]) > 0.9

curve = pycrust.learning_curve(x, y, sizes=[30])
assert curve.suggested == 30 and curve.svg().startswith("<svg")
