"""The four continual methods, on scikit-learn's digits with their pixels permuted for each task."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from pycrust.continual import Learner, Settings


def learned(method, tasks, epochs, seed=0, strength=None):
    """The learner after the last task, and its test accuracy on each."""
    x, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(y)), [900])
    views = [x[:, rng.permutation(64)] / 16 for _ in range(tasks)]
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 100), nn.ReLU(), nn.Linear(100, 10))
    learner = Learner(model, method, seed=seed, settings=Settings(*epochs, strength=strength))
    for view in views:
        learner.learn((view[train], y[train]))
    return learner, np.array([np.mean(learner.predict(view[test]) == y[test]) for view in views])


@pytest.fixture(scope="module")
def naive():
    return learned("naive", 3, (4, 2))[1]


@pytest.mark.parametrize("method", ["ewc", "si", "gem", "a-gem"])
def test_each_method_keeps_more_of_the_first_task(method, naive):
    learner, accuracies = learned(method, 3, (4, 2))
    assert accuracies[0] > naive[0] + 0.1
    assert accuracies.mean() > naive.mean()
    shares = sorted(np.bincount(learner.buffer.ids // 900))
    assert shares == ([66, 67, 67] if "gem" in method else [])


def test_strength_decides_how_much_is_kept():
    weak, strong = (learned("ewc", 2, (2, 1), strength=s)[1] for s in (0, 1000))
    assert strong[0] > weak[0]
    assert strong[1] < weak[1]


def test_a_learner_from_before_the_calibration_keeps_its_strength():
    x, y = load_digits(return_X_y=True)
    former, fixed = (learned("ewc", 1, (1, 1), strength=s)[0] for s in (None, 100))
    former._state["version"] = torch.tensor(1)
    for learner in (former, fixed):
        for rows in (slice(100), slice(100, 200)):
            learner.learn((x[rows] / 16, y[rows]))
    torch.testing.assert_close(former.model.state_dict(), fixed.model.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_the_table_in_the_docs():
    rows = [("naive", None), ("ewc", 0.5), ("ewc", 100), ("ewc", None), ("si", 0.1), ("si", None)]
    means = {}
    for method, strength in [*rows, ("a-gem", None), ("gem", None)]:
        runs = np.array([learned(method, 3, (10, 5), seed, strength)[1] for seed in range(3)])
        means[method, strength] = runs.mean()
        error = runs.mean(1).std(ddof=1) / len(runs) ** 0.5
        print(method, strength, runs.mean(0).round(2), f"{runs.mean():.3f} ± {error:.3f}")
    assert means["gem", None] > means["ewc", None] > means["naive", None] + 0.1
