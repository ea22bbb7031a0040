"""CoresetSampler's default: fresh samples in each epoch, drawn by trust."""

import io

import numpy as np
import pytest
import torch
from classifiers import mlp, noisy_blobs, random_pairs
from scipy.optimize import brentq
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from pycrust.models import CoresetSampler, caution, spread

X, GIVEN, TRUE = noisy_blobs(600)
RIGHT = (GIVEN == TRUE).numpy()


def epochs_with_a_pass(model, k, epochs, **options):
    sampler, found = CoresetSampler(model, (X, GIVEN), k, **options), set()
    model.register_forward_pre_hook(lambda *_: found.add(epoch))
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
    return sorted(found)


def train(model, sampler, epochs):
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(epochs):
        for x, y in sampler.loader(batch_size=32):
            optimiser.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimiser.step()


@pytest.mark.parametrize("total", [0.5, 1, 17, 39])
def test_rates_are_proportional_up_to_one(total):
    weights = np.random.default_rng(0).lognormal(0, 3, 50) * (np.arange(50) < 40)
    scale = brentq(lambda s: np.minimum(s * weights, 1).sum() - total, 0, 1e12, xtol=1e-18)
    np.testing.assert_allclose(spread.rates_of(weights, total), np.minimum(scale * weights, 1))


def test_each_row_is_drawn_at_its_rate_and_each_class_to_within_one():
    rates = spread.rates_of(np.arange(60.0) ** 2, 25)
    labels, counts = np.arange(60) % 4, np.zeros(60)
    for turn in range(3000):
        rows = spread.systematic(rates, labels, turn, [0])
        assert len(rows) == len(set(rows)) == 25
        assert np.abs(np.bincount(labels[rows]) - np.bincount(labels, rates)).max() < 1
        counts[rows] += 1
    np.testing.assert_allclose(counts / 3000, rates, atol=0.025)
    assert (counts[0], counts[-1]) == (0, 3000)


@pytest.mark.parametrize("k", [1, 7, 20, 30, 59, 60])
def test_every_sample_has_its_turn_before_the_model_runs(k):
    sampler = CoresetSampler(mlp(), random_pairs(60), k)
    epochs = [list(sampler) for _ in range(-(-60 // k))]
    assert all(len(set(rows)) == len(rows) == len(sampler) == k for rows in epochs)
    assert set().union(*epochs) == set(range(60)) and sampler.trust is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 14, 38]),
        ({"warmup": 0}, [0, 12, 36]),
        ({"warmup": 3, "every": 15}, [3, 18, 33]),
        ({"embedding": X}, []),
    ],
)
def test_the_model_runs_seldom(options, expected):
    assert epochs_with_a_pass(mlp(), 0.5, 40, **options) == expected


def test_frozen_features_are_judged_once_and_at_once():
    model = mlp()
    model[0].requires_grad_(False)
    assert epochs_with_a_pass(model, 0.5, 40) == [0]


@pytest.mark.parametrize("options", [{}, {"embedding": X}, {"embedding": X, "by_class": False}])
def test_right_labels_are_drawn_in_turn_and_wrong_ones_seldom(options):
    model = mlp()
    sampler = CoresetSampler(model, (X, GIVEN), 0.2, **options)
    train(model, sampler, 6)
    drawn = np.concatenate([list(sampler) for _ in range(10)])
    assert RIGHT[drawn].mean() > 0.95 > 0.75 > RIGHT.mean()
    assert np.isin(np.flatnonzero(RIGHT), drawn).mean() > 0.99


def test_hard_samples_with_right_labels_are_still_drawn():
    x, y = random_pairs(3000)
    x[torch.arange(3000), y] += 1  # the best classifier errs on a third
    model = mlp()
    sampler = CoresetSampler(model, (x, y), 0.25)
    train(model, sampler, 5)
    hard = (x[:, :3].argmax(1) != y).numpy()
    assert hard[list(sampler)].mean() > 0.9 * hard.mean()


@pytest.mark.parametrize("rate", [0, 0.3])
def test_the_chance_of_no_blunder_is_that_of_bayes_rule(rate):
    random, rows = np.random.default_rng(0), np.arange(20_000)
    logits = random.normal(size=(20_000, 10)).astype(np.float32)
    chances = torch.tensor(2 * logits).softmax(1).numpy()
    true = (2 * logits + random.gumbel(size=logits.shape)).argmax(1)
    given = np.where(random.random(20_000) < rate, random.integers(10, size=20_000), true)
    joint = chances * ((1 - rate) * np.eye(10) + rate / 10)[given]
    expected = joint[rows, given] / joint.sum(1)
    assert np.abs(caution.no_blunder(logits, given, rows) - expected).mean() < 0.01


def test_a_class_that_looks_like_no_class_is_still_drawn():
    labels = TRUE.clone()
    labels[::15] = 3
    sampler = CoresetSampler(nn.Linear(6, 4), (X, labels), 0.25)
    drawn = np.concatenate([list(sampler) for _ in range(8)])
    assert (labels[drawn] == 3).float().mean() > 0.45 / 15


@pytest.mark.parametrize("form", ["numbers", "one-hot", "mapping"])
def test_the_loader_gives_corrected_labels(form):
    rows, given = torch.arange(600), 2 * GIVEN
    if form == "mapping":
        data = [{"input": X[i], "label": given[i], "id": i} for i in rows]
    else:
        data = TensorDataset(X, torch.eye(5)[given] if form == "one-hot" else given, rows)
    sampler = CoresetSampler(mlp(classes=5), data, 500, embedding=X, relabel=True)
    (batch,) = sampler.loader(batch_size=500)
    _, y, drawn = batch.values() if form == "mapping" else batch
    assert ((y.argmax(1) if form == "one-hot" else y) == 2 * TRUE[drawn]).all()
    assert RIGHT[drawn].mean() < 0.8 and torch.equal(given, 2 * GIVEN)


def test_corrections_never_pass_unnoticed():
    sampler = CoresetSampler(mlp(), (X, GIVEN), 9, relabel=True)
    with pytest.raises(TypeError, match="only through its loader"):
        list(sampler)
    with pytest.raises(ValueError, match="relabel=None, got True"):
        CoresetSampler(mlp(), (X, GIVEN), 9).load_state_dict(sampler.state_dict())
    with pytest.raises(ValueError, match="relabel needs"):
        CoresetSampler(mlp(), (X, GIVEN), 9, relabel=True, method="central")


def test_batches_hold_the_classes_in_their_shares():
    sampler = CoresetSampler(mlp(), (X, TRUE), 0.5, embedding=X)
    for _, y in sampler.loader(batch_size=30):
        assert (y.bincount() - 10).abs().max() <= 2


def test_a_mapping_is_kept_to_before_and_after_the_judgement():
    sampler = CoresetSampler(mlp(), (X, GIVEN), {0: 150, 2: 7})
    for _ in range(7):
        assert GIVEN[list(set(sampler))].bincount().tolist() == [150, 0, 7]
    assert sampler.trust is not None


def test_sample_weights_set_the_rates():
    weights = np.arange(600) % 3
    sampler = CoresetSampler(mlp(), (X, TRUE), 60, sample_weight=weights, embedding=X)
    drawn = np.concatenate([list(sampler) for _ in range(30)])
    assert np.bincount(weights[drawn]).tolist() == pytest.approx([0, 600, 1200], rel=0.06)
    sampler = CoresetSampler(mlp(), (X, GIVEN), 410, sample_weight=weights, embedding=X)
    assert np.bincount(weights[list(set(sampler))]).tolist() == [10, 200, 200]


@pytest.mark.parametrize("options", [{"refine": True}, {"solver": "exact"}])
def test_an_option_of_k_medoids_asks_for_a_fixed_coreset(options):
    sampler = CoresetSampler(mlp(), (X, GIVEN), 9, **options)
    sampler.set_epoch(5)
    assert (sampler.length(4), sampler.selection.method) == (600, "robust")


@pytest.mark.parametrize("k", [200, {0: 100, 1: 100}])
@pytest.mark.parametrize("done", [0, 2, 3, 4, 6])
def test_a_resumed_run_draws_the_same_batches(done, k):
    def run(sampler, epochs):
        for epoch in epochs:
            model.load_state_dict(mlp(seed=epoch).state_dict())
            yield [x.tolist() for x, _ in sampler.loader(mixup=True)]

    model, file = mlp(), io.BytesIO()
    first, second = (CoresetSampler(model, (X, GIVEN), k, every=2) for _ in range(2))
    list(run(first, range(done)))
    torch.save(first.state_dict(), file)
    file.seek(0)
    second.load_state_dict(torch.load(file, weights_only=True))
    assert list(run(second, range(done, 8))) == list(run(first, range(done, 8)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(version=3), "version=2, got 3"),
        (lambda state: state.pop("trust"), "must hold 'trust'"),
        (lambda state: state["trust"][:1].fill_(torch.nan), "got 599 such trusts"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(damage, message):
    source, sampler = (CoresetSampler(mlp(), (X, GIVEN), 9, embedding=X) for _ in range(2))
    source.set_epoch(3)
    state, before = source.state_dict(), sampler.state_dict()
    damage(state)
    with pytest.raises(ValueError, match=message):
        sampler.load_state_dict(state)
    assert sampler.state_dict() == before
