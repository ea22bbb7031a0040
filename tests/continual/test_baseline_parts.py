"""The baselines' samplers and losses, against their definitions."""

import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture
from torch import nn
from torch.nn import functional

from pycrust.continual import METHODS, Learner, Settings
from pycrust.continual.lesson import Kept, Lesson
from pycrust.continual.methods import Method, puridiver, samplers
from pycrust.continual.methods.mixture import low_share

BRIEF = Settings(epochs=1, memory_epochs=1, batch_size=8, pace=None)


@pytest.fixture
def lesson_of(monkeypatch):
    def make(x, y, memory, model=None):
        lessons = []
        spy = Method(lambda lesson: lessons.append(lesson) or Kept(lesson.rows[:0]))
        monkeypatch.setitem(METHODS, "spy", spy)
        Learner(model or nn.Linear(x.shape[1], 2), "spy", memory).learn((x, y))
        return lessons[0]

    return make


def test_the_mixture_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    values = np.r_[random.gamma(2, 0.2, 120), random.normal(2.5, 0.6, 80)]
    scaled = ((values - values.min()) / np.ptp(values))[:, None]
    peer = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    expected = peer.predict_proba(scaled)[:, peer.means_.argmin()]
    np.testing.assert_allclose(low_share(values), expected, atol=0.05)  # each stops a step apart
    assert low_share([2, 2]).tolist() == [1, 1]


def test_a_reservoir_holds_every_sample_equally_often(lesson_of):
    lesson = lesson_of(torch.zeros(20, 1), torch.zeros(20), 5)
    none, (early, late) = lesson.rows[:0], np.split(lesson.rows, 2)
    held = [
        samplers.reservoir(lesson, samplers.reservoir(lesson, none, early, late), late, none)
        for _ in range(2000)
    ]
    np.testing.assert_allclose(np.bincount(np.ravel(held)) / 2000, 0.25, atol=0.035)


def test_greedy_balanced_evens_out_a_skewed_stream(lesson_of):
    y = torch.tensor([0] * 200 + [1] * 30 + [2] * 30)
    lesson = lesson_of(torch.zeros(260, 1), y, 30)
    held = samplers.greedy_balanced(lesson, lesson.rows[:0], lesson.rows, lesson.rows[:0])
    assert lesson.sizes(held).tolist() == [10, 10, 10]


def test_rainbow_keeps_an_equal_share_of_each_class(lesson_of):
    lesson = lesson_of(torch.randn(90, 6), torch.tensor([0, 0, 1]).repeat(30), 20)
    held = samplers.rainbow(lesson, lesson.rows[:0], lesson.rows, lesson.rows[:0])
    assert (lesson.sizes(held).tolist(), len(set(held))) == ([10, 10], 20)


def test_puridiver_evicts_the_highest_losses_of_the_largest_class(lesson_of):
    model = nn.Linear(2, 2, bias=False)
    model.weight.data = 9 * torch.eye(2)
    true = torch.tensor([0] * 8 + [1] * 8)
    lesson = lesson_of(torch.eye(2)[true] + 0.01, torch.tensor([0] * 11 + [1] * 5), 13, model)
    held = puridiver.sample(lesson, lesson.rows[:0], lesson.rows, lesson.rows[:0])
    assert np.setdiff1d(lesson.rows, held).tolist() == [8, 9, 10]


@pytest.mark.parametrize(("method", "beta"), [("der", 0), ("der++", 0.5)])
def test_the_loss_of_der(method, beta, monkeypatch):
    model, x, y = nn.Linear(3, 2), torch.randn(16, 3), torch.arange(16) % 2
    learner = Learner(model, method, 8, settings=BRIEF)
    learner.learn((x[:8], y[:8]))
    stored, losses = model(x[:8]).detach(), []
    model.weight.data += torch.randn(2, 3)
    monkeypatch.setattr(Lesson, "fit", lambda _, rows, epochs, loss: losses.append(loss(rows)))
    learner.learn((x[8:], y[8:]))
    old, new = model(x).split(8)
    expected = functional.cross_entropy(new, y[8:]) + 0.1 * (old - stored).square().mean()
    torch.testing.assert_close(losses[0], expected + beta * functional.cross_entropy(old, y[:8]))


def test_crusts_quotas_follow_all_the_labels_seen():
    learner = Learner(nn.Linear(2, 2), "crust", 20, settings=BRIEF)
    learner.learn((torch.randn(80, 2), torch.tensor([0] * 60 + [1] * 20)))
    learner.learn((torch.randn(20, 2), torch.full((20,), 2)))
    assert learner.buffer.y.bincount().tolist() == [12, 4, 4]
