import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from pycrust import attacks
from pycrust.active import Learner, query, rounds
from pycrust.consolidation import fisher_diagonal

QUICK = {"epochs": 2, "least_steps": 0, "attack_steps": 2}


def network(seed=0):
    torch.manual_seed(seed)
    layers = [nn.Linear(21, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 2)]
    return nn.Sequential(*layers)


def data(n=200, seed=0):
    """One feature that an attack of 0.1 cannot turn, and twenty cleaner ones that it can."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(2, (n,), generator=generator)
    sign, noise = 2 * y[:, None] - 1, torch.randn(n, 21, generator=generator)
    x = torch.cat([0.25 * sign + 0.08 * noise[:, :1], 0.04 * sign + 0.01 * noise[:, 1:]], 1)
    return (0.5 + x).clamp(0, 1), y


X, Y = data()


def label(learner, k=10):
    indices = learner.ask(k)
    learner.tell(indices, Y[indices])
    return indices


def taught(count, recipe="robust", pool=X, **options):
    learner = Learner(network(), pool, recipe, eps=0.1, **{**QUICK, **options})
    for _ in range(count):
        label(learner)
        learner.train()
    return learner


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_the_default_recipe_learns_the_feature_that_withstands_attack():
    reports = {}
    for name, changes in {
        "robust": {},
        "plain": {"batch_steps": 0, "clean": 0, "gamma": 0},
    }.items():
        learner = Learner(network(), X, eps=0.1, least_steps=250, **changes)
        for _ in range(2):
            label(learner, 40)
            learner.train()
        reports[name] = attacks.evaluate(learner.model, *data(300, 1), ["apgd"], eps=0.1)
    assert min(report.clean for report in reports.values()) > 0.95
    assert reports["plain"].worst_case < 0.3 and reports["robust"].worst_case > 0.8


def test_nothing_is_asked_twice_until_the_pool_is_empty():
    learner = taught(1, pool=X[:40], strategy="k_center")
    unanswered = learner.ask(10)
    asked = [*learner.labelled, *unanswered, *label(learner), *label(learner)]
    assert sorted(asked) == list(range(40)) and list(learner.pending) == list(unanswered)
    with pytest.raises(ValueError, match="0 samples left"):
        learner.ask(1)
    learner.tell(unanswered, Y[unanswered])
    assert (learner.train().labels, len(learner.pending)) == (40, 0)


@pytest.mark.parametrize(
    ("recipe", "given", "used"),
    [("robust", None, "margin_medoids"), ("roal", None, "entropy"), ("robust", "mcp", "mcp")],
)
def test_the_strategy_is_the_recipes_unless_named_and_is_saved(tmp_path, recipe, given, used):
    learner = taught(1, recipe, strategy=given, path=tmp_path / "loop")
    expected = query(learner.model, X, 10, used, learner.labelled)
    resumed = Learner.load(tmp_path / "loop", network(), X)
    assert resumed.strategy == used and list(resumed.ask(10)) == list(expected)


def test_the_pools_own_labels_are_never_used():
    with_labels = taught(2, pool=TensorDataset(X, 1 - Y))
    assert_same_weights(with_labels.model, taught(2).model)


@pytest.mark.parametrize(
    ("indices", "labels", "message"),
    [
        ([1, 2], [0], "each of 2 rows"),
        ([1, 2], [0, 2], "from 0 to 1.*row 2"),
        ([1, 2], [0, np.nan], "missing, but row 2"),
        ([1, 2], ["cat", "1"], "'cat'"),
        ([1, 200], [0, 0], "from 0 to 199"),
        ([1, 1], [0, 1], "sample 1 has the label 0"),
        ([1, 5], [0, 0], "replace=True"),
    ],
)
def test_a_bad_tell_changes_nothing(indices, labels, message):
    learner = taught(0)
    learner.tell(5, 1)
    with pytest.raises((TypeError, ValueError), match=message):
        learner.tell(indices, labels)
    assert (list(learner.labelled), list(learner.labels)) == ([5], [1])


def test_a_label_can_be_repeated_or_corrected_and_one_is_enough_to_train():
    learner = taught(0)
    learner.tell([5, 5], [1, 1])
    learner.tell([5], [0], replace=True)
    assert list(learner.labels) == [0] and learner.train().labels == 1


@pytest.mark.parametrize(
    ("recipe", "options"),
    [("robust", {}), ("roal", {"order": "random", "gamma": 0.5, "calibrated": True})],
)
def test_a_resumed_learner_goes_on_exactly(tmp_path, recipe, options):
    path = tmp_path / "loop.safetensors"
    whole, first = taught(4, recipe, **options), taught(2, recipe, path=path, **options)
    first.notes["classes"] = ["cat", "dog"]
    first.ask(10)
    resumed = Learner.load(path, network(9), X.numpy())
    resumed.tell(resumed.pending, Y[resumed.pending])
    resumed.train()
    label(resumed)
    resumed.train()
    assert_same_weights(resumed.model, whole.model)
    assert resumed.notes == first.notes
    assert [r.loss for r in resumed.history] == [r.loss for r in whole.history]
    np.testing.assert_array_equal(Learner.read_labels(path), [whole.labelled, whole.labels])


def test_an_interrupted_round_keeps_the_labels_and_undoes_the_weights(tmp_path):
    learner = taught(1, "roal", path=tmp_path / "loop")
    label(learner)
    before, state = copy.deepcopy(learner.model), torch.get_rng_state()

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learner.train(progress=interrupt)
    assert_same_weights(learner.model, before)
    assert len(Learner.read_labels(tmp_path / "loop")[0]) == 20
    learner.train()
    assert torch.get_rng_state().equal(state)
    assert_same_weights(learner.model, taught(2, "roal").model)


def test_files_that_do_not_fit_are_refused_and_left_alone(tmp_path):
    path = tmp_path / "loop"
    taught(1, path=path)
    content = path.read_bytes()
    with pytest.raises(FileExistsError, match=r"Learner\.load"):
        taught(0, path=path)
    for pool in (X[:-1], X.flip(0), X[:, :5]):
        with pytest.raises(ValueError, match="another pool"):
            Learner.load(path, network(), pool)
    with pytest.raises(ValueError, match="another network"):
        Learner.load(path, nn.Linear(21, 2), X)
    assert path.read_bytes() == content
    path.write_bytes(content[:-9])
    with pytest.raises(ValueError, match="loop is damaged"):
        Learner.load(path, network(), X)


def test_the_schedule_of_attacks():
    fixed, random = (taught(7, "roal", order=order).history for order in ("fixed", "random"))
    assert [record.attack for record in fixed] == [None, *attacks.ROAL_ATTACKS, "pgd"]
    cycle = tuple(record.attack for record in random[1:6])
    assert cycle != attacks.ROAL_ATTACKS and set(cycle) == set(attacks.ROAL_ATTACKS)


@pytest.mark.parametrize("attacked", ["queried", "labelled", "pool", "none"])
def test_what_is_attacked(monkeypatch, attacked):
    learner, rows, real = taught(1, "roal", attacked=attacked), [], rounds.attacked

    def spy(name, plan, x):
        rows.extend(torch.cdist(x, X).argmin(1).tolist())
        return real(name, plan, x)

    monkeypatch.setattr(rounds, "attacked", spy)
    queried = label(learner, 7)
    learner.train()
    if attacked == "pool":
        assert len(set(rows) - set(learner.labelled)) == 7
    else:
        assert rows == list({"queried": queried, "labelled": learner.labelled}.get(attacked, []))


@pytest.mark.parametrize("calibrated", [False, True])
def test_the_penalty_is_ewcs_on_the_previous_round(calibrated):
    learner = taught(1, "roal", strength=3, calibrated=calibrated)
    fisher = fisher_diagonal(learner.model, (X[learner.labelled], learner.labels))
    anchor = copy.deepcopy(learner.model.state_dict())
    label(learner)
    record, moved = learner.train(), learner.model.state_dict()
    distance = sum((fisher[name] * (moved[name] - anchor[name]) ** 2).sum() for name in fisher)
    unit = torch.cat([f.flatten() for f in fisher.values()]).mean() if calibrated else 1
    assert record.penalty == pytest.approx(float(1.5 * distance / unit), rel=1e-3)


def test_a_strong_penalty_holds_the_weights_and_gamma_moves_them():
    def moved(strength=1e-6, **options):
        return (
            taught(2, "roal", epochs=20, strength=strength, **options).history[1].penalty / strength
        )

    assert moved(1e8) < 0.1 * moved()
    assert moved(gamma=1) != moved()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "best"}, "recipe must be one of"),
        ({"strategy": "best"}, "strategy must be one of"),
        ({"epoch": 3}, "epoch is no option"),
        ({"strength": -1}, "strength must be finite"),
        ({"attacks": []}, "at least one"),
        ({"pool": X * 255}, "pool must lie within bounds"),
        ({"pool": X.byte()}, "pool must be floating point"),
    ],
)
def test_bad_arguments_are_refused_before_any_label_is_asked_for(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Learner(**{"model": network(), "pool": X, **change})


def test_training_needs_labels():
    with pytest.raises(ValueError, match="tell some labels first"):
        taught(0).train()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["robust", "roal"])
def test_a_model_on_a_gpu(recipe):
    learner = Learner(network().cuda(), X, recipe, eps=0.1, least_steps=100)
    for _ in range(2):
        label(learner, 40)
        learner.train()
    assert attacks.evaluate(learner.model, X, Y, []).clean > 0.9
