"""CoresetSampler in one process."""

import io

import numpy as np
import pytest
import torch
from classifiers import mlp, noisy_blobs, random_pairs
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from pycrust.models import CoresetSampler, coreset

X, Y = random_pairs(60)
# One-hot inputs, so that a mixed batch shows what went into it.
MARKED = TensorDataset(torch.eye(60), Y, torch.arange(60))


def marked_sampler(**options):
    return CoresetSampler(mlp(60), MARKED, 18, **{"warmup": 1, "method": "medoids", **options})


def test_warm_up_then_reselection_with_the_current_model():
    model = mlp()
    sampler = CoresetSampler(model, (X, Y), 0.25, warmup=2, every=3, method="central")
    orders = []
    for epoch in range(9):
        model.load_state_dict(mlp(seed=epoch).state_dict())
        sampler.set_epoch(epoch)
        assert len(sampler) == sampler.length(epoch) == (60 if epoch < 2 else 15)
        orders.append(list(sampler))
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(60))
    for epoch, chosen_at in zip(range(2, 9), [2, 2, 2, 5, 5, 5, 8], strict=True):
        expected = coreset(mlp(seed=chosen_at), (X, Y), 15, method="central")
        assert sorted(orders[epoch]) == sorted(expected.indices)
    assert len({tuple(order) for order in orders}) == 9


def test_central_is_crusts_released_selector():
    model = mlp()
    residuals = (model(X).softmax(1) - torch.eye(3)[Y]).detach().double()
    expected = []
    for label in range(3):
        (rows,) = torch.where(label == Y)
        expected += rows[torch.cdist(residuals[rows], residuals[rows]).sum(1).argsort()[:10]]
    sampler = CoresetSampler(model, (X, Y), 0.5, warmup=0, method="central")
    assert sorted(sampler) == sorted(map(int, expected))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_each_pass_is_one_epoch_without_set_epoch(options):
    told, untold = marked_sampler(warmup=2), marked_sampler(warmup=2)
    loader = DataLoader(MARKED, 7, sampler=untold, **options)
    for epoch in range(4):
        told.set_epoch(epoch)
        assert [i for _, _, rows in loader for i in rows.tolist()] == list(told)


def test_random_selection_changes_with_each_round_and_seed():
    sampler, other = (marked_sampler(method="random", warmup=0, seed=seed) for seed in (0, 1))
    assert len({frozenset(sampler), frozenset(sampler), frozenset(other)}) == 3


@pytest.mark.parametrize("method", ["fresh", "robust"])
def test_training_drops_wrong_labels(method):
    x, given, true = noisy_blobs()
    model = mlp()
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    sampler = CoresetSampler(model, (x, given), 0.5, warmup=2, every=2, method=method)
    loader = sampler.loader(batch_size=32, weighted=True, mixup=True)
    for _ in range(6):
        for (inputs, labels), weights in loader:
            optimiser.zero_grad()
            (weights @ functional.cross_entropy(model(inputs), labels, reduction="none")).backward()
            optimiser.step()
    assert sampler.selection.method == method
    assert (given == true)[sampler.selection.indices].float().mean() >= 0.97
    assert (model(x).argmax(1) == true).float().mean() >= 0.97


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_weights_follow_cluster_sizes_and_sum_to_one(options):
    sampler = marked_sampler()
    loader = sampler.loader(batch_size=8, weighted=True, **options)
    for (_, _, rows), weights in loader:
        np.testing.assert_allclose(weights, 1 / len(rows), rtol=1e-6)
    for (_, _, rows), weights in loader:
        sizes = np.zeros(60)
        sizes[sampler.selection.indices] = sampler.selection.weights
        np.testing.assert_allclose(weights, sizes[rows] / sizes[rows].sum(), rtol=1e-6)
    assert len(set(sampler.selection.weights)) > 1


def test_mixup_blends_classmates_from_the_second_coreset_epoch():
    sampler = marked_sampler(every=1000)
    loader = sampler.loader(batch_size=9, mixup=True)
    for _ in range(2):
        assert all(torch.equal(x, torch.eye(60)[rows]) for x, _, rows in loader)
    shares, partners = [], set()
    for _ in range(200):
        for x, y, rows in loader:
            assert torch.equal(y, Y[rows]) and set(rows.tolist()) <= set(sampler.selection.indices)
            assert x[y[:, None] != Y].count_nonzero() == 0
            np.testing.assert_allclose(x.sum(1), 1, rtol=1e-6)
            own = x[range(9), rows]
            shares.append(own.min())
            assert ((own == own.min()) | (own == 1)).all()  # 1 where a sample drew itself
            partners.update(x.nonzero()[:, 1].tolist())
    assert np.mean(shares) == pytest.approx(1 / 1.1, abs=0.03)  # the mean of Beta(1, 0.1)
    assert len(partners) == 60


def test_mixup_refuses_inputs_that_cannot_be_blended():
    sampler = marked_sampler()
    sampler.set_epoch(2)
    with pytest.raises(TypeError, match="mixup needs floating-point inputs"):
        list(sampler.loader((torch.eye(60).long(), Y), mixup=True))


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [8, 8, 2]), (True, [8, 8])])
def test_loader_trains_on_another_view_of_the_data(drop_last, sizes):
    sampler = marked_sampler(warmup=0)
    loader = sampler.loader(range(100, 160), batch_size=8, drop_last=drop_last, collate_fn=set)
    batches = list(loader)
    assert [len(batch) for batch in batches] == sizes and len(loader) == len(sizes)
    assert set().union(*batches) <= set(sampler.selection.indices + 100)
    with pytest.raises(ValueError, match="the sampler's 60 samples, got 59"):
        sampler.loader(range(59))


@pytest.mark.parametrize("done", [0, 1, 2, 3, 4])
def test_a_resumed_run_draws_the_same_batches(done):
    def run(model, sampler, epochs):
        for epoch in epochs:
            model.load_state_dict(mlp(60, seed=epoch).state_dict())
            loader = sampler.loader(batch_size=8, weighted=True, mixup=True)
            yield [(x.tolist(), weights.tolist()) for (x, _, _), weights in loader]

    def start():
        model = mlp(60)
        return model, CoresetSampler(model, MARKED, 18, warmup=1, every=3, method="medoids")

    first, second, file = start(), start(), io.BytesIO()
    list(run(*first, range(done)))
    torch.save(first[1].state_dict(), file)
    file.seek(0)
    second[1].load_state_dict(torch.load(file, weights_only=True))
    assert list(run(*second, range(done, 6))) == list(run(*first, range(done, 6)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(version=2), "version=1, got 2"),
        (lambda state: state.update(samples=61), "samples=60, got 61"),
        (lambda state: state.pop("weights"), "must hold 'weights'"),
        (lambda state: state["indices"].sub_(60), "18 distinct indices below 60"),
    ],
)
def test_a_foreign_or_damaged_state_is_refused_and_changes_nothing(damage, message):
    source, sampler = marked_sampler(), marked_sampler()
    source.set_epoch(3)
    state, before = source.state_dict(), sampler.state_dict()
    damage(state)
    with pytest.raises(ValueError, match=message):
        sampler.load_state_dict(state)
    assert sampler.state_dict() == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must leave at least one sample"),
        ({"k": 61}, ValueError, "k"),
        ({"warmup": -1}, ValueError, "warmup must be at least 0"),
        ({"every": 0}, ValueError, "every must be at least 1"),
        ({"method": "crust"}, ValueError, "method"),
        ({"form": "logit"}, ValueError, "form"),
        ({"head": "fc"}, ValueError, "head"),
        ({"method": "fresh", "refine": True}, ValueError, "refine serve k-medoids"),
        ({"metric": "taxi"}, ValueError, "metric"),
        ({"keep": [1]}, TypeError, "keep"),
        ({"embedding": mlp()}, ValueError, "embedding .* got Sequential"),
    ],
)
def test_mistakes_are_refused_before_the_warm_up(options, error, message):
    with pytest.raises(error, match=message):
        CoresetSampler(mlp(), (X, Y), **{"k": 0.5, **options})
