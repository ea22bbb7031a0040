"""One reader of labels: what it takes and what it refuses, through each interface."""

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from scipy import sparse
from sklearn.datasets import load_diabetes
from torch import nn

import pycrust

N = 120
X, Y = reference.blobs(N, 4), np.arange(N) % 3
HOT, WORDS = np.eye(3)[Y], np.array(["ant", "bee", "cow"])[Y]
DIABETES = load_diabetes(return_X_y=True)[1]


def rows_for(labels):
    return reference.blobs(np.shape(labels)[0] if hasattr(labels, "shape") else len(labels), 4)


def streamed(x, labels):
    stream = pycrust.StreamSelector(6)
    stream.add(x, labels)
    return stream.result().indices


def buffered(x, labels):
    buffer = pycrust.ReplayBuffer(6)
    buffer.update(x, labels)
    return buffer.ids


def model():
    torch.manual_seed(0)
    return nn.Linear(4, 3)


def told(x, labels):
    learner = pycrust.active.Learner(model(), x, bounds=(-99, 99))
    learner.tell(range(len(x)), labels)
    return learner.labels


def learned(x, labels):
    learner = pycrust.continual.Learner(model(), settings=pycrust.continual.Settings(epochs=1))
    learner.learn((x, labels))
    return learner.counts


ANY_CLASSES = {
    "select": lambda x, labels: pycrust.select(x, 6, labels=labels).indices,
    "trust": pycrust.label_trust,
    "stream": streamed,
    "buffer": buffered,
}
CLASS_NUMBERS = {
    "Gradients": lambda x, labels: pycrust.Gradients(x, x[:, :3], labels).residuals,
    "coreset": lambda x, labels: pycrust.coreset(model(), (x, labels), 6).indices,
    "attack": lambda x, labels: pycrust.attacks.fgsm(model(), x, labels, eps=1, bounds=(-99, 99)),
    "active": told,
    "continual": learned,
}
EVERY = ANY_CLASSES | CLASS_NUMBERS
every_interface = pytest.mark.parametrize("call", EVERY.values(), ids=EVERY)
without_a_model = pytest.mark.parametrize("call", ANY_CLASSES.values(), ids=ANY_CLASSES)


def with_row_7(values, entry):
    return [*values[:7], entry, *values[8:]]


SAME = {
    "one-hot": HOT,
    "one-hot tensor": torch.tensor(HOT).bfloat16(),
    "one-hot lists": HOT.tolist(),
    "one-hot in a Series": pd.Series(list(HOT)),
    "one-hot and sparse": sparse.csr_matrix(HOT),
    "dummies": pd.get_dummies(WORDS),
    "floats": Y.astype(np.float16),
    "column": Y[:, None],
    "objects": Y.astype(object),
    "tensors in a list": list(torch.tensor(Y)),
    "nullable": pd.Series(Y, dtype="Int64"),
    "categorical": pd.Categorical(Y),
    "nothing masked": np.ma.array(Y, mask=False),
}
MISSING = {
    "NaN": np.array(with_row_7(Y, np.nan)),
    "infinity": np.array(with_row_7(Y, np.inf)),
    "tensor": torch.tensor(with_row_7(Y, np.nan)),
    "None": with_row_7(Y, None),
    "NaN among words": with_row_7(WORDS.tolist(), np.nan),
    "NA": pd.Series(with_row_7(WORDS, None), dtype="string"),
    "nullable": pd.Series(with_row_7(Y, None), dtype="Int64"),
    "categorical": pd.Categorical(with_row_7(Y, None)),
    "masked": np.ma.array(Y, mask=np.arange(N) == 7),
    "StringDType": np.array(with_row_7(WORDS, None), np.dtypes.StringDType(na_object=None)),
    "no 1": np.array(with_row_7(HOT, np.zeros(3))),
    "None for a one-hot row": with_row_7(HOT, None),
}
TAGS = {
    "lists": [["a"], ["a", "b"]] * 60,
    "lists of one length": [["a", "b"], ["a", "c"]] * 60,
    "sets": pd.Series([{0}, {0, 2}] * 60),
    "tuples": [(0, 2), (1, 2)] * 60,
    "multi-hot": np.array(with_row_7(HOT, np.ones(3))),
    "sparse": sparse.csr_array(np.array(with_row_7(HOT, np.ones(3)))),
    "probabilities": 0.7 * HOT + 0.1,
}


@every_interface
@pytest.mark.filterwarnings("ignore:neighbours share")
@pytest.mark.parametrize("form", SAME)
def test_any_container_gives_the_answer_of_plain_numbers(call, form):
    np.testing.assert_array_equal(call(X, SAME[form]), call(X, Y))


@every_interface
@pytest.mark.parametrize("form", MISSING)
def test_a_missing_label_is_named(call, form):
    with pytest.raises(ValueError, match="missing, but row 7 "):
        call(X, MISSING[form])


@without_a_model
@pytest.mark.parametrize("gap", [np.nan, pd.NA, np.datetime64("NaT", "D")])
def test_a_gap_that_became_text_is_missing(call, gap):
    with pytest.raises(ValueError, match="missing, but row 7 "):
        call(X, np.array(with_row_7(WORDS, str(gap))))


@every_interface
@pytest.mark.parametrize("form", TAGS)
def test_tags_are_refused(call, form):
    with pytest.raises(ValueError, match="tags"):
        call(X, TAGS[form])


@without_a_model
def test_a_number_among_words_is_not_spelled(call):
    with pytest.raises(TypeError, match="all be numbers or all be strings"):
        call(X, [1, "1", "a"] * 40)


@every_interface
def test_minus_one_beside_class_numbers_is_refused(call):
    with pytest.raises(ValueError, match=r"-1.*leave"):
        call(X, np.array(with_row_7(Y, -1)))


@every_interface
def test_fractions_are_a_regression_target(call):
    with pytest.raises(ValueError, match="regression target"):
        call(X, abs(X[:, 0]) % 2)


@pytest.mark.parametrize("call", [*ANY_CLASSES.values(), learned])
@pytest.mark.parametrize(
    "target",
    [
        DIABETES,
        DIABETES.astype(int),
        np.random.default_rng(0).lognormal(9, 0.4, 1000).astype(int),
        np.random.default_rng(0).normal(1000, 100, 600).round(),
    ],
)
def test_whole_numbers_can_be_a_regression_target(call, target):
    with pytest.raises(ValueError, match="regression target"):
        call(rows_for(target), target)


@pytest.mark.parametrize("labels", [np.arange(N), np.arange(N).astype(str), 1000 + 7 * X[:, 0]])
def test_ids_are_no_classes(labels):
    with pytest.raises(ValueError, match="regression target"):
        pycrust.select(X, 6, labels=labels)


@without_a_model
@pytest.mark.parametrize("labels", [np.arange(N) % 4 - 1, np.arange(N) % 30 / 100 + 1])
@pytest.mark.parametrize("said", [pd.Categorical, lambda labels: labels.astype(str)])
@pytest.mark.filterwarnings("ignore:neighbours share")
def test_text_and_categoricals_are_classes(call, labels, said):
    codes = np.unique(labels, return_inverse=True)[1]
    np.testing.assert_array_equal(call(X, said(labels)), call(X, codes))


def long_tail(random, classes):
    return np.repeat(np.arange(classes), np.minimum(random.zipf(2.2, classes), 200))


CLASSES = {
    "signs": lambda r: r.choice([-1, 1], 99),
    "signs and zero": lambda r: r.choice([-1.0, 0, 1], 99),
    "halves": lambda r: r.integers(1, 11, 99) / 2,
    "many and small": lambda r: np.repeat(np.arange(50_000), r.integers(2, 4, 50_000)),
    "small, with any ids": lambda r: np.repeat(r.lognormal(12, 1, 900).round(), 2),
    "long tail": lambda r: long_tail(r, 3000),
    "long tail from 70,000": lambda r: 70_000 + long_tail(r, 3000),
    "long tail of random ids": lambda r: r.integers(10**8, 10**9, 3000)[long_tail(r, 3000)],
    "drawn from a long tail": lambda r: r.zipf(1.3, 3000),
    "mini-batch": lambda r: r.integers(1000, size=256),
    "mini-batch that all differ": lambda r: r.choice(50_000, 128, replace=False),
    "mini-batch of a later task": lambda r: 5000 + r.choice(1000, 32, replace=False),
    "shard": lambda r: r.integers(4000, 5000, size=500),
}


@pytest.mark.parametrize("kind", CLASSES)
def test_unusual_classes_are_classes(kind):
    for seed in range(1 if kind == "many and small" else 10):
        labels = CLASSES[kind](np.random.default_rng(seed))
        classes = np.unique(labels)
        k = dict.fromkeys(classes.tolist(), 1)
        picks = pycrust.select(rows_for(labels), k, labels=labels, method="medoids")
        np.testing.assert_array_equal(labels[picks.indices], classes)


def test_labels_that_are_only_carried_along_may_be_anything():
    options = {"method": "medoids", "by_class": False}
    stream = pycrust.StreamSelector(5, **options)
    stream.add(X, X[:, 0])
    expected = pycrust.select(X, 5, labels=X[:, 0], **options).indices
    np.testing.assert_array_equal(stream.result().labels, X[expected, 0])


def test_a_models_class_numbers_are_never_in_doubt():
    x, labels = rows_for(DIABETES), DIABETES.astype(int)
    gradients = pycrust.Gradients(x, np.zeros((len(x), 400)), labels)
    assert len(pycrust.select(gradients, 300, method="medoids")) == 300


@pytest.mark.parametrize("kind", ["stream", "buffer"])
@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([[-1, -1], [0, 1], [2, 2]], "-1"),
        ([[0, 1], [2, 2], [-1, -1]], "-1"),
        (np.arange(22).reshape(11, 2) / 7, "regression target"),
    ],
)
def test_batches_are_judged_together_and_across_a_save(kind, batches, message, tmp_path):
    holder = pycrust.StreamSelector(30) if kind == "stream" else pycrust.ReplayBuffer(30)
    feed = "add" if kind == "stream" else "update"
    for batch in batches[:-1]:
        getattr(holder, feed)(X[:2], batch)
    holder.save(tmp_path / "state")
    for one in (holder, type(holder).load(tmp_path / "state")):
        with pytest.raises(ValueError, match=message):
            getattr(one, feed)(X[:2], batches[-1])
        assert one.seen == 2 * len(batches) - 2


def test_a_stream_of_batches_whose_labels_all_differ():
    labels, stream = np.tile(5000 + np.arange(900), 2), pycrust.StreamSelector(900)
    x = rows_for(labels)
    stream.add(x[:900], labels[:900])
    assert sorted(stream.result().labels) == labels[:900].tolist()
    stream.add(x[900:], labels[900:])
    assert sorted(stream.result().labels) == labels[:900].tolist()


def test_a_buffer_holds_a_one_hot_tensor_as_class_numbers():
    buffer = pycrust.ReplayBuffer(6)
    buffer.update(torch.tensor(X), torch.tensor(HOT))
    assert buffer.y.equal(torch.tensor(Y[buffer.ids]))
