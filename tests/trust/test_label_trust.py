import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from noisy_data import blobs, flip
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_circles
from sklearn.metrics import average_precision_score, pairwise_distances, roc_auc_score

from pycrust import Gradients
from pycrust.selection.trust import audit_labels, label_trust


@pytest.fixture(scope="module")
def noisy():
    x, y = blobs([200] * 5)
    return x, flip(y, 0.3), y


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("rate", [0.05, 0.2, 0.4])
def test_finds_and_corrects_flipped_digits(rate, pair):
    x, y = load_digits(return_X_y=True)
    labels = flip(y, rate, pair)
    audit = audit_labels(x, labels)
    assert roc_auc_score(labels == y, audit.trust) > 0.98
    assert np.mean(audit.likely == y) > 0.94
    assert 1 - audit.trust.mean() == pytest.approx(np.mean(labels != y), abs=0.05)


def test_clean_labels_raise_hardly_any_suspicion():
    audit = audit_labels(*load_digits(return_X_y=True))
    assert len(audit.suspects) < 10
    assert max(audit.noise_rates.values()) < 0.03


@pytest.mark.parametrize("sizes", [[12, 12], [8, 8, 8], [1000] * 3])
def test_a_single_blatant_error_is_found(sizes):
    x, y = blobs(sizes, spread=2)
    labels = np.r_[y[:-1], 0]
    assert audit_labels(x, labels).suspects.tolist() == [len(y) - 1]


def test_two_classes_of_tabular_data():
    x, y = load_breast_cancer(return_X_y=True)
    labels = flip(y, 0.2)
    assert roc_auc_score(labels == y, label_trust(x / x.std(0), labels)) > 0.97


def test_noise_rates_name_the_class_that_received_the_wrong_labels():
    x, y = blobs([300] * 4)
    labels = y.copy()
    labels[:100] = 2
    assert audit_labels(x, labels).noise_rates == pytest.approx(
        {0: 0, 1: 0, 2: 0.25, 3: 0}, abs=0.03
    )


@pytest.mark.parametrize("names", [["ant", "bee", "cat", "dog", "eel"], [-5, 3, 70, 900, 10**12]])
def test_the_audit_speaks_in_the_given_labels(noisy, names):
    x, labels, _ = noisy
    audit, by_number = audit_labels(x, [names[c] for c in labels]), audit_labels(x, labels)
    assert audit.likely.tolist() == [names[c] for c in by_number.likely]
    assert list(audit.noise_rates) == names
    assert audit.suspects.dtype == np.int64
    assert np.all(np.diff(audit.trust[audit.suspects]) >= 0)
    assert set(audit.suspects) == set(np.flatnonzero(by_number.likely != labels))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "precomputed"])
def test_every_metric(noisy, metric):
    x, labels, y = noisy
    data = pairwise_distances(x) if metric == "precomputed" else x
    assert roc_auc_score(labels == y, label_trust(data, labels, metric=metric)) > 0.99


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-6, 0), (1e6, 0), (1e-25, 0), (1e25, 0), (1, 1e4)]
)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_scale_and_offset_do_not_matter(noisy, scale, offset, metric):
    x, labels, _ = noisy
    moved = x.astype(np.float64) * scale + offset
    expected = label_trust(x, labels, metric=metric)
    np.testing.assert_allclose(label_trust(moved, labels, metric=metric), expected, atol=0.01)


@pytest.mark.parametrize("width", [16, 400])
def test_the_units_of_the_columns_do_not_matter(width):
    x, y = blobs([200] * 5, width=width, spread=4 / width**0.5)
    labels, units = flip(y, 0.2), 10 ** np.random.default_rng(0).uniform(-4, 4, width)
    np.testing.assert_allclose(label_trust(x * units, labels), label_trust(x, labels), atol=0.02)


def test_a_clean_table_in_its_own_units_is_not_accused():
    assert len(audit_labels(*load_wine(return_X_y=True)).suspects) <= 1


def test_hard_samples_of_many_overlapping_classes_are_not_taken_for_errors():
    """The best classifier errs on about a third of these."""
    x, y = blobs([100] * 60, width=40, spread=0.47)
    labels = flip(y, 0.05)
    centres = [x[y == c].mean(0) for c in range(60)]
    scores = -pairwise_distances(x, centres, metric="sqeuclidean") / 2
    ideal = np.logaddexp.reduce(scores, 1) - scores[np.arange(len(y)), labels]
    ours = -label_trust(x, labels)
    best, found = (average_precision_score(labels != y, score) for score in (ideal, ours))
    assert found > best - 0.08
    assert len(audit_labels(x, y).suspects) < 0.03 * len(y)


def test_classes_that_no_line_separates():
    x, y = make_circles(1000, noise=0.07, factor=0.4, random_state=0)
    assert np.mean(audit_labels(x, flip(y, 0.2)).likely == y) > 0.98


def test_classes_of_two():
    x, y = blobs([2] * 3000, width=32, spread=2)
    labels = flip(y, 0.1)
    assert np.mean((label_trust(x, labels) > 0.5) == (labels == y)) > 0.93


def test_threads_never_change_the_result(noisy):
    x, labels, _ = noisy
    assert np.array_equal(label_trust(x, labels, threads=1), label_trust(x, labels, threads=3))


def test_tensors_and_memory_maps_match_arrays(noisy, tmp_path):
    torch = pytest.importorskip("torch")
    x, labels, _ = noisy
    np.save(tmp_path / "x.npy", x)
    expected = label_trust(x, labels)
    assert np.array_equal(label_trust(np.load(tmp_path / "x.npy", "r"), labels), expected)
    assert np.array_equal(label_trust(torch.tensor(x), torch.tensor(labels)), expected)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_an_embedding_replaces_the_space_of_the_vote(noisy, metric):
    x, labels, _ = noisy
    useless = np.zeros((len(x), len(x)), np.float32)
    trust = label_trust(useless, labels, embedding=x, metric=metric)
    assert np.array_equal(trust, label_trust(x, labels))


def test_thousands_of_small_classes():
    x, y = blobs([6] * 2000, width=24)
    labels = flip(y, 0.15)
    audit = audit_labels(x, labels, memory_limit="32MB")
    assert roc_auc_score(labels == y, audit.trust) > 0.98
    assert np.mean(audit.likely == y) > 0.95


def test_a_class_of_one_is_not_suspect_for_being_alone():
    x, y = blobs([200, 200, 1])
    assert label_trust(x, y)[-1] > 0.9


def test_duplicates_sorted_by_label_go_with_their_majority():
    x = np.repeat(np.eye(3), 300, axis=0)
    y = np.repeat(np.arange(3), 300)
    labels = np.where(np.arange(900) % 300 < 40, (y + 1) % 3, y)
    assert np.array_equal(audit_labels(x, labels).likely, y)


def test_a_copy_does_not_vouch_for_a_wrong_label(noisy):
    x, labels, y = (np.concatenate([part, part]) for part in noisy)
    audit = audit_labels(x, labels)
    assert np.mean(audit.likely == y) > 0.95


@pytest.mark.parametrize(("classes", "width"), [(4, 16), (10, 300), (100, 100)])
def test_features_that_say_nothing_accuse_nobody(classes, width):
    x, y = blobs([1200 // classes] * classes, width=width, spread=0)
    with pytest.warns(RuntimeWarning, match="chance"):
        assert len(audit_labels(x, y).suspects) == 0


@pytest.mark.parametrize("size", [1, 2, 3, 60])
def test_equal_rows_accuse_nobody(size):
    with pytest.warns(RuntimeWarning, match="chance"):
        audit = audit_labels(np.ones((240, 5)), (np.arange(240) // size % 120).astype(str))
    assert len(audit.suspects) == 0


def test_rows_beyond_the_memory_limit_vote_in_parts():
    x, y = blobs([3000] * 5, width=8, spread=3)
    labels = flip(y, 0.3)
    trust = label_trust(x, labels, memory_limit="6MB")
    assert roc_auc_score(labels == y, trust) > 0.99
    assert np.array_equal(trust, label_trust(x, labels, memory_limit="6MB"))


@pytest.mark.filterwarnings("ignore:the data predicts")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 45), st.sampled_from(["euclidean", "sqeuclidean", "cosine"]))
def test_any_small_input_gets_a_sound_audit(data, n, metric):
    values = st.sampled_from([0.0, 1.0, -1.0, 0.5, 1e-3, 1e3])
    x = data.draw(arrays(np.float64, (n, 2), elements=values))
    labels = data.draw(arrays(np.int64, n, elements=st.integers(0, 5)))
    logits = data.draw(st.none() | arrays(np.float64, (n, 6), elements=values))
    arguments = (x, labels) if logits is None else (Gradients(x, logits, labels),)
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        audit = audit_labels(*arguments, metric=metric)
    assert np.all((audit.trust >= 0) & (audit.trust <= 1))
    assert set(audit.likely) <= set(labels) == set(audit.noise_rates)
    assert sorted(audit.suspects) == list(np.flatnonzero(audit.likely != labels))


def test_bad_arguments_are_named(noisy):
    x, labels, _ = noisy
    with pytest.raises(ValueError, match="labels"):
        label_trust(x)
    with pytest.raises(ValueError, match="labels"):
        label_trust(x, labels[1:])
    with pytest.raises(ValueError, match=r"embedding.*1000.*999"):
        label_trust(x, labels, embedding=x[1:])
    with pytest.raises(ValueError, match="metric"):
        label_trust(x, labels, metric="manhattan")
    with pytest.raises(ValueError, match="memory_limit"):
        label_trust(x, labels, memory_limit=100_000)
    with pytest.raises((TypeError, ValueError), match="data"):
        label_trust(3.0, labels)
    with pytest.raises(ValueError, match="row 17"):
        label_trust(np.where(np.arange(1000)[:, None] == 17, np.nan, x), labels)


def test_no_rows():
    audit = audit_labels(np.empty((0, 3)), np.empty(0, int))
    assert len(audit.trust) == len(audit.suspects) == len(audit.likely) == 0
    assert audit.noise_rates == {}
