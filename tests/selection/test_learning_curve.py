"""`learning_curve` against scikit-learn and `select`."""

import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MinMaxScaler

import pycrust

X, Y = load_digits(return_X_y=True)
_random = np.random.default_rng(0)
NOISY = np.where(_random.random(len(Y)) < 0.4, (Y + _random.integers(1, 10, len(Y))) % 10, Y)


def picks_among(train, k, labels, **options):
    counted = np.isin(np.arange(len(X)), train)
    return pycrust.select(X, int(k), labels=labels, sample_weight=counted, **options).indices


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("labels", [Y, NOISY], ids=["clean", "noisy"])
def test_it_is_scikit_learn_s_discriminants_on_the_picks_of_select(labels, metric):
    curve = pycrust.learning_curve(X, labels, sizes=[300, 40, 0.7], metric=metric)
    assert curve.sizes.tolist() == [40, 300, round(0.7 * len(curve.train)), len(curve.train)]
    x = MinMaxScaler().fit(X[curve.train]).transform(X)
    for k, accuracy in zip(curve.sizes, curve.accuracy, strict=True):
        picks = picks_among(curve.train, k, labels, metric=metric)
        head = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=64 / (64 + k))
        head.fit(x[picks], labels[picks])
        assert accuracy == pytest.approx(head.score(x[curve.test], labels[curve.test]))


def test_the_suggestion_is_the_first_size_within_a_point_and_suits_another_head():
    curve = pycrust.learning_curve(X, Y)
    assert curve.sizes[0] == 20 and curve.random[-1] == curve.accuracy[-1]
    assert curve.suggested == curve.sizes[curve.accuracy >= curve.accuracy[-1] - 0.01][0] < 700
    picked, whole = (
        LogisticRegression(max_iter=500)
        .fit(X[r] / 16, Y[r])
        .score(X[curve.test] / 16, Y[curve.test])
        for r in (picks_among(curve.train, curve.suggested, Y), curve.train)
    )
    assert picked > whole - 0.03


def test_it_is_judged_on_right_labels_and_random_picks_suffer_from_the_wrong():
    curve = pycrust.learning_curve(X, NOISY, sizes=[100])
    assert len(curve.train) == pytest.approx(0.8 * len(X), abs=10)
    assert not np.isin(curve.test, curve.train).any()
    assert np.mean(NOISY[curve.test] == Y[curve.test]) > 0.98
    assert len(curve.test) > 0.9 * 0.6 * 0.2 * len(X)
    assert curve.accuracy[0] > 0.9 > 0.8 > curve.random[0] > 0.4


def test_near_copies_stay_on_one_side_and_are_tested_once():
    source = np.r_[np.arange(len(X)), np.arange(0, len(X), 6).repeat(3)]
    x = X[source] * np.random.default_rng(1).normal(1, 0.01, (len(source), 64))
    curve = pycrust.learning_curve(x, Y[source], sizes=[])
    assert not np.isin(source[curve.test], source[curve.train]).any()
    assert len(set(source[curve.test])) == len(curve.test)
    assert np.count_nonzero(source[curve.test] % 6 == 0) > 30


def test_units_and_offsets_do_not_matter_to_the_head():
    x, y = load_wine(return_X_y=True)
    plain = pycrust.learning_curve(x, y, sizes=[])
    moved = pycrust.learning_curve(x * 1e20 + 1e26, y.astype(str), sizes=[], embedding=x)
    assert plain.accuracy == moved.accuracy > 0.93


def test_wide_rows_and_a_class_of_one():
    random = np.random.default_rng(0)
    y = np.r_[np.arange(200) % 4, 4]
    x = 0.3 * random.normal(size=(5, 5000))[y] + random.normal(size=(201, 5000))
    curve = pycrust.learning_curve(x, y, sizes=[1, 5, 60])
    assert 200 in curve.train
    assert curve.accuracy[0] == pytest.approx(0.25, abs=0.03) and curve.accuracy[2] > 0.95


def test_tensors_gradients_and_seeds():
    torch = pytest.importorskip("torch")
    plain = pycrust.learning_curve(X, Y, sizes=[50])
    tensor = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    same = pycrust.learning_curve(tensor, torch.tensor(Y), sizes=np.array([50]), threads=1)
    assert (same.accuracy == plain.accuracy).all() and (same.random == plain.random).all()
    gradients = pycrust.Gradients(X, 3 * np.eye(10)[Y], Y)
    assert pycrust.learning_curve(gradients, sizes=[]).accuracy == pytest.approx(0.96, abs=0.03)
    assert not np.array_equal(pycrust.learning_curve(X, Y, sizes=[], seed=1).train, plain.train)


def test_progress_counts_the_picks_of_all_sizes():
    heard = []
    pycrust.learning_curve(X, Y, sizes=[20, 100], progress=lambda *step: heard.append(step))
    assert heard == sorted(heard) and (20, 120) in heard and heard[-1] == (120, 120)


def test_it_keeps_to_the_memory_limit():
    random, y = np.random.default_rng(0), np.arange(6000) % 3
    x = random.integers(200, size=(6000, 1000), dtype=np.uint8) + y[:, None].astype(np.uint8) * 9
    tracemalloc.start()
    curve = pycrust.learning_curve(x, y, sizes=[], embedding=x[:, :100], memory_limit="60MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 and curve.accuracy[-1] > 0.9


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"labels": None}, ValueError, "labels must have one entry"),
        ({"labels": Y * 0}, ValueError, "at least two classes"),
        ({"data": X[:20], "labels": Y[:20]}, ValueError, "too few samples"),
        ({"metric": "precomputed"}, ValueError, "metric must be one of"),
        ({"sizes": 100}, TypeError, "sizes must list"),
        ({"sizes": [0]}, ValueError, "sizes must suit.*at least 1"),
        ({"sizes": [len(X)]}, ValueError, "sizes must suit.*only 14"),
        ({"memory_limit": "1MB"}, pycrust.MemoryLimitError, "memory_limit"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        pycrust.learning_curve(**{"data": X, "labels": Y, **arguments})


def test_the_plot_puts_each_point_where_its_axes_say():
    sizes, accuracy, random = np.array([10, 100, 1000]), [0.7, 0.89, 0.9], [0.5, 0.8, 0.9]
    curve = pycrust.LearningCurve(sizes, np.array(accuracy), np.array(random), [], range(200))
    plot = ElementTree.fromstring(curve.svg())
    texts = {text.text: text.attrib for text in plot.findall("{*}text")}
    assert "k = 100 comes within a point of all 1,000 samples" in texts
    dots = [[float(dot.get(c)) for c in ("cx", "cy")] for dot in plot.findall("{*}circle")]
    across = [float(texts[f"{k:,}"]["x"]) for k in sizes]
    levels = [float(texts[label]["y"]) - 4 for label in ("50%", "90%")]
    up = np.interp([*random, *accuracy, 0.89], [0.5, 0.9], levels)
    np.testing.assert_allclose(dots, np.c_[[*across, *across, across[1]], up], atol=0.1)


@pytest.mark.parametrize("accuracy", [0.0, 0.5, 1.0])
def test_a_single_point_can_be_drawn(accuracy):
    scores = np.array([accuracy])
    plot = ElementTree.fromstring(
        pycrust.LearningCurve(np.array([5]), scores, scores, [], [0]).svg()
    )
    assert f"{accuracy:.0%}" in [text.text for text in plot.findall("{*}text")]
