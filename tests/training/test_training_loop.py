import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models.classifiers import mlp, random_pairs
from torch import nn
from torch.nn import functional

from pycrust.training import defaults
from pycrust.training.augment import Jitter, cutout
from pycrust.training.classifier import Classifier
from pycrust.training.loop import Optimiser, Part, Trainer, draw, seeded


def loss_of(model, x, y):
    return lambda rows: functional.cross_entropy(model(x[rows]), y[rows])


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_loop_equals_a_plain_one_with_a_penalty_and_a_decaying_rate(kind):
    model, (x, y) = mlp(), random_pairs()
    twin, batches = copy.deepcopy(model), list(torch.arange(21).split(7))

    class Ridge(Part):
        def penalty(self):
            return model[0].weight.square().sum()

    optimiser = Optimiser(0.01, 0.1, 0.01, decoupled=kind is torch.optim.AdamW, decay=0.5)
    trainer = Trainer(model, optimiser, 3, head=model[2].parameters(), parts=[Ridge()])
    groups = [{"params": twin[0].parameters()}, {"params": twin[2].parameters(), "lr": 0.1}]
    adam = kind(groups, 0.01, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)
    for _ in range(3):
        trainer.epoch(batches, loss_of(model, x, y))
        for rows in batches:
            adam.zero_grad()
            (loss_of(twin, x, y)(rows) + twin[0].weight.square().sum()).backward()
            adam.step()
        schedule.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_sparse_gradients_train_and_an_unused_head_stays_as_it_is():
    model = nn.Sequential(nn.Embedding(3, 2, sparse=True), nn.Linear(2, 2))
    before = copy.deepcopy(model)
    trainer = Trainer(model, Optimiser(0.1, 0.2), 1, head=model[1].parameters())
    trainer.epoch([torch.tensor([1])], lambda tokens: model[0](tokens).sum())
    assert (model[0].weight != before[0].weight).any(1).tolist() == [False, True, False]
    assert model[1].weight.equal(before[1].weight)


def test_a_part_can_change_the_gradient_and_sees_the_step():
    model, (x, y) = mlp(), random_pairs()
    before, seen = copy.deepcopy(model), []

    class Freeze(Part):
        def before_step(self):
            model[0].weight.grad.zero_()

        def after_step(self):
            seen.append(model[2].weight.equal(before[2].weight))

    Trainer(model, Optimiser(), 1, parts=[Freeze()]).epoch([slice(None)], loss_of(model, x, y))
    assert model[0].weight.equal(before[0].weight)
    assert seen == [False]


def test_modes_and_frozen_parameters_are_respected_also_under_no_grad():
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    model[0].requires_grad_(False)
    frozen, loss = model[0].weight.clone(), loss_of(model, *random_pairs())
    model[1].eval()
    with torch.no_grad():
        Trainer(model, Optimiser(), 1).epoch([slice(None)], loss)
    assert model[1].num_batches_tracked == 0
    Trainer(model.eval(), Optimiser(), 1).epoch([slice(None)], loss)
    assert (model[1].num_batches_tracked, model.training) == (1, False)
    assert model[0].weight.equal(frozen)


def test_divergence_and_bad_rates_are_named():
    model = mlp()
    with pytest.raises(ValueError, match="diverged"):
        Trainer(model, Optimiser(), 1).epoch([0], lambda _: model[0].bias.sum() * torch.nan)
    with pytest.raises(ValueError, match="rate must be a positive"):
        Optimiser(rate=0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any), st.integers(1, 9))
def test_each_row_is_drawn_within_one_of_its_expected_count(weights, steps):
    batches = draw(weights, steps, 5, np.random.default_rng(0))
    counts = np.bincount(np.ravel(batches), minlength=len(weights))
    assert np.shape(batches) == (steps, 5)
    assert np.abs(counts - 5 * steps * np.divide(weights, sum(weights))).max() < 1


def test_seeding_repeats_and_leaves_the_global_state():
    state, draws = torch.get_rng_state(), []
    for _ in range(2):
        with seeded(nn.Identity(), 3):
            draws.append(torch.rand(4))
    assert draws[0].equal(draws[1])
    assert torch.get_rng_state().equal(state)


def test_jitter_moves_pixels_without_blending_them():
    x = torch.zeros(200, 1, 20, 40, dtype=torch.uint8)
    x[:, :, 9:12, 9:12] = 255
    assert Jitter(0, 0)(x).equal(x)
    moved = Jitter(0.1, 0)(x)
    assert (moved.dtype, moved.unique().tolist()) == (torch.uint8, [0, 255])
    _, _, down, across = moved.nonzero().T
    assert (down.min(), down.max(), across.min(), across.max()) == (7, 13, 5, 15)
    mirrored = [image.equal(x[0].flip(2)) for image in Jitter(0, 0, mirror=True)(x)]
    assert 60 < sum(mirrored) < 140


def test_cutout_blanks_about_its_share():
    x = torch.rand(200, 2, 32, 32)
    assert 0.15 < (cutout(x, 0.5) != x).float().mean() < 0.25
    assert 0.2 < 1 - cutout(torch.ones(200, 50), 0.5).mean() < 0.3


def test_default_rates_tell_a_trained_body_from_a_fresh_one():
    model, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3)), torch.randn(9, 64)
    classifier = Classifier(model)
    classifier.read(x)
    fresh = defaults.optimiser_for(classifier, x)
    model[0].weight.data = torch.distributions.Laplace(0, 0.1).sample((64, 64))
    trained = defaults.optimiser_for(classifier, x)
    assert trained.rate < fresh.rate / 5 < trained.head_rate
    assert defaults.optimiser_for(classifier, 100 * x).head_rate < trained.head_rate / 50


@pytest.mark.slow
def test_published_weights_count_as_pretrained():
    from pycrust.experiments.networks import MOBILENET, timm_classifier

    x, rates = torch.zeros(2, 3, 32, 32), []
    for pretrained in (True, False):
        classifier = Classifier(timm_classifier(MOBILENET, 3, pretrained=pretrained))
        classifier.read(x)
        rates.append(defaults.optimiser_for(classifier, x).rate)
    assert rates[0] < rates[1] / 5
