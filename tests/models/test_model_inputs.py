"""Row i is sample i of the data that was passed, in whichever form it came."""

from collections import UserList

import numpy as np
import pytest
import torch
from classifiers import assert_close, autograd_rows, mlp, random_pairs
from torch import nn
from torch.utils import data as torchdata
from torch.utils.data import DataLoader, Subset, TensorDataset

from pycrust.models import CoresetSampler, last_layer_gradients

X, Y = random_pairs()
DATASET = TensorDataset(X, Y)
PAIRS = [(x, int(y)) for x, y in DATASET]


class Stream(torchdata.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


def read_only(tensor):
    array = tensor.numpy().astype(np.float64, order="F")
    array.flags.writeable = False
    return array


FORMS = {
    "tensors": (X.clone().requires_grad_(), Y),
    "arrays": (read_only(X), Y.numpy().astype(np.uint8)),
    "label list": [X, Y.tolist()],
    "one-hot": (X, torch.eye(3)[Y]),
    "data set": DATASET,
    "list": PAIRS,
    "records": [{"image": x, "label": y, "id": 7, "path": "a"} for x, y in PAIRS],
    "with extras": [(x, y, i, "a") for i, (x, y) in enumerate(PAIRS)],
    "one-hot with extras": TensorDataset(X, torch.eye(3)[Y], torch.arange(21) % 2),
    "objects, as from a table": (X.numpy().astype(object), Y.numpy().astype(object)),
    "stream": DataLoader(Stream(PAIRS), 4, drop_last=True),
    "shuffled": DataLoader(DATASET, 4, shuffle=True),
    "drop last": DataLoader(PAIRS, 4, drop_last=True),
    "workers": DataLoader(PAIRS, 4, shuffle=True, num_workers=1, persistent_workers=True),
    "weighted": DataLoader(DATASET, 4, sampler=torchdata.WeightedRandomSampler([1] * 21, 5)),
    "one rank": DataLoader(DATASET, 4, sampler=torchdata.DistributedSampler(DATASET, 2, 1)),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_sample_is_read_in_order(data):
    model = mlp()
    assert_close(last_layer_gradients(model, data).dense(), autograd_rows(model[2], model(X), Y))


def test_rows_follow_the_subset_that_was_passed():
    model = mlp()
    nested = Subset(Subset(DATASET, torch.arange(20, 0, -2)), [3, 0, 9])
    gradients = last_layer_gradients(model, DataLoader(nested, 2, shuffle=True, drop_last=True))
    assert_close(gradients.logits, model(X[[14, 20, 2]]).detach())


def test_a_loader_over_a_coreset_sampler_is_read_whole():
    model = mlp()
    sampler = CoresetSampler(model, DATASET, 6, warmup=0)
    assert len(last_layer_gradients(model, DataLoader(DATASET, 4, sampler=sampler))) == 21
    assert sampler.selection is None


@pytest.mark.parametrize("samples", [PAIRS[:2], FORMS["records"][:2]])
def test_two_samples_are_not_a_pair_of_columns(samples):
    model = mlp()
    assert_close(last_layer_gradients(model, samples).logits, model(X[:2]).detach())


def test_a_model_with_two_inputs():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, a, b):
            return self.net(a + b)

    model = Sum()
    for data in [TensorDataset(X, 2 * X, Y), ({"b": 2 * X, "a": X}, Y)]:
        assert_close(last_layer_gradients(model, data).logits, model(X, 2 * X).detach())


def test_a_model_that_works_in_place_leaves_the_data_untouched():
    x = X.clone()
    for data in [(x, Y), (x.numpy(), Y), TensorDataset(x, Y)]:
        last_layer_gradients(nn.Sequential(nn.ReLU(inplace=True), mlp()), data)
    assert torch.equal(x, X)


def with_label(row, label):
    y = Y.float()
    y[row] = label
    return X, y


def first_two(samples):
    return torchdata.default_collate(samples[:2])


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (X, TypeError, "data must be a Dataset, a DataLoader or a pair .* got Tensor"),
        ([], ValueError, "at least one sample"),
        (Stream([]), ValueError, "at least one sample"),
        ((X, Y[1:]), ValueError, r"one row per sample, got shapes \(21, 6\) and \(20,\)"),
        ((X, ["cat"] * 21), TypeError, "class numbers"),
        ([(x, "cat") for x in X], TypeError, "class numbers"),
        (TensorDataset(X), ValueError, "without labels"),
        ([{"image": x} for x in X], ValueError, "needs one of the keys"),
        (with_label(13, 3), ValueError, "from 0 to 2.* got 3.0 in row 13"),
        (with_label(2, -100), ValueError, "got -100.0 in row 2"),
        (with_label(20, 0.5), ValueError, "got 0.5 in row 20"),
        ((X, torch.ones(21, 3)), ValueError, "one-hot"),
        (DataLoader(DATASET, None), ValueError, "batch_size=None"),
        (DataLoader(DATASET, 7, collate_fn=first_two), ValueError, "rows for 21 samples"),
        (
            DataLoader(DATASET, 4, sampler=torchdata.SubsetRandomSampler(range(10))),
            ValueError,
            "SubsetRandomSampler.* may leave out part of its 21 samples",
        ),
    ],
)
def test_bad_data_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        last_layer_gradients(mlp(), data, batch_size=4)


def test_records_that_the_model_does_not_take_are_named():
    records = [{"image": x, "mask": x > 0, "label": y} for x, y in PAIRS]
    with pytest.raises(TypeError, match=r"keys \('image', 'mask', 'label'\)"):
        last_layer_gradients(mlp(), records)


def test_a_table_without_labels_is_no_data_set():
    class Table(UserList):
        def __array__(self):
            return X.numpy()

    with pytest.raises(TypeError, match=r"a pair \(x, y\), got Table"):
        last_layer_gradients(mlp(), Table(X))
