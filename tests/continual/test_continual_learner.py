import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pycrust.continual import METHODS, Jitter, Learner, Settings, metrics
from pycrust.continual.lesson import Kept
from pycrust.continual.methods import Method
from pycrust.data import noise, scenarios
from pycrust.training import loop

NO_BUFFER = ("naive", "ewc", "si")
QUICK = Settings(epochs=2, memory_epochs=2, batch_size=16)
BRIEF = Settings(epochs=1, memory_epochs=1, batch_size=8, pace=None)


def blobs(classes, size=40, seed=0):
    y = torch.tensor(classes).repeat(size)
    x = torch.randn(len(y), 12, generator=torch.Generator().manual_seed(seed))
    return x + 6 * nn.functional.one_hot(y % 12, 12), y


def network(classes=2, seed=0):
    torch.manual_seed(seed)
    layers = nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(32, classes))


def images(classes):
    y = torch.tensor(classes).repeat(12)
    return torch.rand(len(y), 1, 16, 16) + y.view(-1, 1, 1, 1), y


def cnn():
    return nn.Sequential(nn.Conv2d(1, 4, 5, 4), nn.ReLU(), nn.Conv2d(4, 2, 3), nn.Flatten())


def same(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert first.buffer.ids.equal(second.buffer.ids)
    assert first.counts.tolist() == second.counts.tolist()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_within_its_memory_and_resumes_exactly(method, tmp_path):
    learner = Learner(network(), method, 20, settings=QUICK)
    learner.learn(blobs([0, 1]))
    learner.save(tmp_path / "learner")
    resumed = Learner.load(tmp_path / "learner", network(7, seed=1))
    for one in (learner, resumed):
        one.learn(blobs([2, 3]))
    same(learner, resumed)
    assert len(learner.buffer) == (160 if METHODS[method].joint else 20 * (method not in NO_BUFFER))
    stream = torch.cat([blobs([0, 1])[0], blobs([2, 3])[0]])
    assert learner.buffer.x.equal(stream[learner.buffer.ids])
    x, y = blobs([2, 3], seed=1)
    assert np.mean(learner.predict(x) == y.numpy()) > 0.4


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_one_class_one_sample_and_images(method):
    learner = Learner(cnn(), method, 5, settings=BRIEF)
    x, y = images([0])
    for data in [(x[:1], y[:1]), (x, y), images([1, 2])]:
        learner.learn(data)
    assert learner.probabilities(x).shape == (12, 3)


def test_paced_methods_take_the_same_number_of_steps(monkeypatch):
    steps, step = {}, loop.Trainer._step

    def counted(trainer, *arguments):
        steps[trainer._model] = steps.get(trainer._model, 0) + 1
        return step(trainer, *arguments)

    monkeypatch.setattr(loop.Trainer, "_step", counted)
    for method in METHODS:
        Learner(model := network(), method, 20, settings=QUICK).learn(blobs([0, 1], size=64))
        assert steps[model] == 32, method


def play(method, rate, scenario):
    random = np.random.default_rng(0)
    x, y = blobs(range(6), size=120)
    data = noise.flipped(noise.Training.clean(x, y.numpy()), rate, 6, random)
    experiences = scenarios.split(data.y, scenario, random)
    learner = Learner(network(), method, 60, settings=Settings(epochs=6, memory_epochs=4))
    for experience in experiences:
        learner.learn((x[experience.rows], data.y[experience.rows]))
    corrupted = data.corrupted[np.concatenate([experience.rows for experience in experiences])]
    x, y = blobs(range(6), seed=1)
    accuracy = (learner.model.eval()(x).argmax(1) == y).float().mean()
    return accuracy, metrics.purity(learner.buffer.ids, corrupted)


@pytest.mark.parametrize("scenario", ["blurry", "disjoint"])
def test_robust_stands_up_to_noise_where_random_replay_keeps_it(scenario):
    (accuracy, purity), (_, baseline) = (play(m, 0.4, scenario) for m in ("robust", "random"))
    assert accuracy > 0.95
    assert purity > 0.95
    assert baseline < 0.75


def test_replay_remembers_what_naive_training_forgets():
    accuracy = {m: play(m, 0, "disjoint")[0] for m in ("crust", "der++", "puridiver", "naive")}
    assert accuracy.pop("naive") < 0.7
    assert min(accuracy.values()) > 0.8


def test_robust_keeps_no_outlier():
    learner, (x, y) = Learner(network(), memory=300, settings=QUICK), blobs([0, 1, 2], 80)
    x[:3] = 30 * torch.randn(3, 12, generator=torch.Generator().manual_seed(1))
    learner.learn((x, y))
    assert learner.buffer.ids.min() >= 3
    assert len(learner.buffer) > 230


def test_a_rare_class_is_learned_and_kept():
    learner = Learner(network(), memory=20, settings=QUICK)
    learner.learn(tuple(map(torch.cat, zip(blobs([0, 1], 150), blobs([2], 3), strict=True))))
    assert (learner.buffer.y == 2).sum() == 3


def test_the_head_grows_with_its_old_rows_and_unseen_classes_are_never_predicted(monkeypatch):
    monkeypatch.setitem(METHODS, "idle", Method(lambda lesson: Kept(lesson.rows[:0])))
    model = network()
    before = model[-1].weight.clone()
    learner = Learner(model, "idle")
    learner.learn(blobs([3, 70]))
    assert model[-1].out_features == 71
    assert model[-1].weight[:2].equal(before)
    assert set(learner.predict(blobs([0, 1])[0])) <= {3, 70}


def test_a_methods_own_state_is_saved(monkeypatch, tmp_path):
    def count(lesson):
        lesson.state["total"] = lesson.state.get("total", 0) + lesson.x.sum()
        return Kept(lesson.rows[:0])

    monkeypatch.setitem(METHODS, "count", Method(count))
    learner, (x, y) = Learner(network(), "count"), blobs([0, 1])
    learner.learn((x, y))
    learner.save(tmp_path / "learner")
    learner = Learner.load(tmp_path / "learner", network())
    learner.learn((x, y))
    assert learner._state["total"] == 2 * x.sum()


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.head, self.body, self.wrap = nn.Linear(8, 2, bias=False), nn.Linear(12, 8), wrap

    def forward(self, x):
        return self.wrap(self.head(self.body(x.mul_(2))))


@pytest.mark.parametrize(
    "model",
    [
        lambda: Wrapped(lambda z: SimpleNamespace(logits=z)),
        lambda: Wrapped(lambda z: z.softmax(1)),
        lambda: nn.Linear(12, 1),
        lambda: nn.LazyLinear(2),
        lambda: nn.DataParallel(network()),
        lambda: network().double(),
        lambda: network().bfloat16(),
    ],
)
def test_any_classifier_learns_and_loads(model, tmp_path):
    torch.manual_seed(0)
    learner, (x, y) = Learner(model(), memory=9, settings=Settings(6, 2)), blobs([0, 1, 2])
    learner.learn(DataLoader(TensorDataset(x, y), 7, shuffle=True, drop_last=True))
    assert learner.buffer.x.equal(x[learner.buffer.ids].to(learner.buffer.x.dtype))
    learner.save(tmp_path / "learner")
    predicted = Learner.load(tmp_path / "learner", model()).predict(x.numpy())
    assert np.mean(predicted == y.numpy()) > 0.9


def test_an_embedding_lets_labels_be_judged_that_the_inputs_cannot():
    rows, true = blobs([0, 1, 2], size=80)
    x, y = torch.randn(240, 12), torch.where(torch.arange(240) % 4 == 0, (true + 1) % 3, true)
    learner = Learner(network(), memory=30, settings=BRIEF)
    learner.learn((x, y), embedding=rows)
    assert learner.buffer.y.equal(true[learner.buffer.ids])
    with pytest.raises(ValueError, match="every time or never"):
        learner.learn((x, y))


def test_an_embedding_changes_neither_its_network_nor_the_kept_samples():
    x, y = blobs([0, 1])
    backbone = nn.Sequential(nn.ReLU(inplace=True), network(8))
    before = copy.deepcopy(backbone.state_dict())
    for embedding in (backbone, torch.relu_):
        learner = Learner(network(), memory=30, settings=BRIEF)
        learner.learn((x, y), embedding=embedding)
        assert learner.buffer.x.equal(x[learner.buffer.ids])
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert backbone.training


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda head: head.requires_grad_(False), "is frozen"),
        (nn.utils.parametrizations.weight_norm, "not a plain linear layer"),
    ],
)
def test_a_head_that_could_not_learn_new_outputs_is_refused_only_when_it_needs_some(
    change, message
):
    learner = Learner(model := network(), settings=BRIEF)
    change(model[-1])
    learner.learn(blobs([0, 1]))
    with pytest.raises(ValueError, match=f"class 2.*{message}"):
        learner.learn(blobs([1, 2]))


def test_a_tied_head_is_tied_again_after_an_error():
    def fail(done, total):
        if done:
            raise KeyboardInterrupt

    model = nn.Sequential(nn.EmbeddingBag(4, 8), nn.Linear(8, 4))
    model[1].weight, before = model[0].weight, model[0].weight.detach().clone()
    tokens = torch.arange(40)[:, None] % 4
    with pytest.raises(KeyboardInterrupt):
        Learner(model, settings=BRIEF).learn((tokens, tokens + 3), progress=fail)
    assert model[1].weight is model[0].weight
    assert model[1].weight.equal(before)
    assert model[1].out_features == len(model[1].bias) == 4


def test_a_learner_that_was_loaded_for_inference_saves_and_learns_on(tmp_path):
    settings = Settings(1, 1, pace=np.float32(0.5), strength=np.int64(10))
    settings = replace(settings, optimiser=loop.Optimiser(np.float32(0.01)))
    learner, model = Learner(network(), "ewc", settings=settings), network()
    learner.learn(blobs([0, 1, 2]))
    learner.save(tmp_path / "learner")
    with torch.inference_mode():
        resumed = Learner.load(tmp_path / "learner", model)
        resumed.learn(blobs([1, 2]))
    learner.learn(blobs([1, 2]))
    same(learner, resumed)


def test_an_interruption_changes_nothing_and_the_global_random_state_is_left_alone():
    learner = Learner(network(), settings=QUICK)
    learner.learn(blobs([0, 1]))
    before, state = copy.deepcopy(learner), torch.get_rng_state()

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learner.learn(blobs([2, 3]), progress=interrupt)
    same(learner, before)
    for one in (learner, before):
        one.learn(blobs([2, 3]))
    same(learner, before)
    assert torch.get_rng_state().equal(state)


def test_bad_input_is_named():
    learner, (x, y) = Learner(network(), settings=BRIEF), blobs([0, 1])
    with pytest.raises(ValueError, match="learned nothing"):
        learner.predict(x)
    learner.learn((x, y))
    for data, message in [
        ((x.index_fill(0, torch.tensor(7), torch.inf), y), "row 7"),
        ((x, y - 1), "got -1 in row 0"),
        ((x, y + 10**9), "from 0 to 99999"),
        ((x[:, :5], y), r"like the earlier ones, \(12,\)"),
        ((x[:0], y[:0]), "at least one sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            learner.learn(data)
    assert learner.experiences == 1
    with pytest.raises(ValueError, match="method must be one of robust"):
        Learner(network(), "best")
    with pytest.raises(ValueError, match="memory must be at least 1"):
        Learner(network(), memory=0)


def test_another_network_is_refused_and_left_untouched(tmp_path):
    learner = Learner(network(), settings=BRIEF)
    learner.learn(blobs([0, 1, 2]))
    learner.save(tmp_path / "learner")
    other = network()
    other[0] = nn.Linear(13, 32)
    with pytest.raises(ValueError, match=r"learner was saved from another network: 0.weight"):
        Learner.load(tmp_path / "learner", other)
    assert other[-1].out_features == 2


def test_jitter_is_saved_and_a_function_must_be_given_again(tmp_path):
    path = tmp_path / "learner"
    Learner(cnn(), augment=Jitter(0.2, mirror=True)).save(path)
    assert Learner.load(path, cnn()).augment == Jitter(0.2, mirror=True)
    Learner(cnn(), settings=BRIEF, augment=torch.sin).save(path)
    with pytest.raises(ValueError, match="pass it to load again"):
        Learner.load(path, cnn()).learn(images([0, 1]))
    Learner.load(path, cnn(), augment=torch.sin).learn(images([0, 1]))
