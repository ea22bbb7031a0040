"""Awkward arrays give the same picks through every interface that takes rows."""

import numpy as np
import pytest
import torch
from torch import nn

import pycrust
from pycrust.integrations.sklearn import KMedoids

X = np.random.default_rng(0).integers(0, 200, (60, 5)).astype(np.float32)
Y = np.arange(60) % 3


def model():
    torch.manual_seed(0)
    return nn.Linear(5, 3)


WITH_MODEL = {
    "coreset": lambda x: pycrust.coreset(model(), (x, Y), 9).indices,
    "sampler": lambda x: list(pycrust.CoresetSampler(model(), (x, Y), 9, warmup=0)),
    "query": lambda x: pycrust.active.query(model(), x, 9, "k_center"),
    "fisher": lambda x: pycrust.fisher_diagonal(model(), (x, Y))["weight"],
}
INTERFACES = {**WITH_MODEL, "sklearn": lambda x: KMedoids(9).fit(x).medoid_indices_}
FORMS = {
    "sliced": np.repeat(X, 2, 1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "transposed": np.asfortranarray(X),
    "read-only": np.broadcast_to(X, X.shape),
    "float64": X.astype("f8"),
    "float16": X.astype("f2"),
    "big-endian": X.astype(">f4"),
    "lists": X.tolist(),
    "requires grad": torch.tensor(X, requires_grad=True),
    "bfloat16": torch.tensor(X).bfloat16(),
}


@pytest.mark.parametrize("interface", INTERFACES)
def test_every_form_gives_the_same_result(interface):
    run = INTERFACES[interface]
    expected = run(X)
    for name, form in FORMS.items():
        np.testing.assert_array_equal(run(form), expected, name)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("interface", INTERFACES)
def test_a_row_that_is_not_finite_is_named(interface, value):
    x = X.copy()
    x[37] = value
    with pytest.raises(ValueError, match=r"(row|sample) 37"):
        INTERFACES[interface](x)


@pytest.mark.parametrize("interface", WITH_MODEL)
def test_bytes_that_the_model_refuses_get_advice(interface):
    with pytest.raises(TypeError, match=r"uint8.*x / 255"):
        WITH_MODEL[interface](X.astype(np.uint8))


def test_the_estimator_scores_zero_vectors_as_it_fits_them():
    x = np.array([[1.0, 0], [-1, 0], [0, 0], [0, 0], [0, 1]])
    fitted = KMedoids(4, metric="cosine").fit(x)
    assert fitted.score(x) == fitted.inertia_ == 0
    assert fitted.labels_[2] == fitted.labels_[3] not in fitted.labels_[[0, 1, 4]]
