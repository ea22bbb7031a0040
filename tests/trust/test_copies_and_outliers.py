import numpy as np
import pytest
from noisy_data import blobs, flip
from sklearn.datasets import load_digits

import pycrust


@pytest.mark.parametrize("count", [2, 5, 60])
@pytest.mark.parametrize("jitter", [0, 0.05])
def test_near_copies_are_reported_and_do_not_back_a_wrong_label(count, jitter):
    x, y = blobs([300] * 4, width=32)
    originals = np.repeat([0, 400, 800], count)
    copies = x[originals] + jitter * np.random.default_rng(0).standard_normal((3 * count, 32))
    x, y = np.delete(x, originals, 0), np.r_[np.delete(y, originals), (y[originals] + 1) % 4]
    audit = pycrust.audit_labels(np.r_[x, copies], y)
    groups = len(x) + np.arange(3 * count).reshape(3, count)
    assert [group.tolist() for group in audit.duplicates] == groups.tolist()
    assert sorted(audit.suspects) == groups.ravel().tolist()


@pytest.mark.parametrize("width", [1, 2, 8, 100])
def test_chance_neighbours_are_no_copies_and_a_gaussian_has_hardly_an_outlier(width):
    audit = pycrust.audit_labels(*blobs([1000] * 3, width=width, spread=3))
    assert len(audit.duplicates) <= 6
    assert len(audit.outliers) <= 10


def test_a_class_that_is_one_tight_cluster_is_not_silenced():
    x, y = blobs([300, 300, 10], spread=1)
    x[y == 2] = x[0] + 0.01 * x[y == 2]
    assert pycrust.label_trust(x[1:], y[1:])[-10:].min() > 0.9


@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("interface", ["select", "stream", "buffer"])
def test_junk_is_reported_and_not_picked(rate, interface):
    x, y = load_digits(return_X_y=True)
    junk, labels = np.arange(0, len(x), 50), flip(y, rate)
    x[junk] = np.random.default_rng(0).permuted(x[junk], axis=1)
    outliers = pycrust.audit_labels(x, labels).outliers
    assert np.isin(junk, outliers).mean() > 0.9
    assert len(np.setdiff1d(outliers, junk)) < 0.005 * len(x)
    if interface == "select":
        picks = pycrust.select(x, 200, labels=labels).indices
    elif interface == "stream":
        stream = pycrust.StreamSelector(150)
        stream.add(x, labels)
        picks = stream.result().indices
    else:
        buffer = pycrust.ReplayBuffer(200)
        buffer.update(x, labels)
        picks = buffer.ids
    assert np.isin(picks, junk).sum() <= 4  # as many as by chance


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_a_remote_rare_class_is_no_junk(size):
    x, y = blobs([400, 400, size])
    x[y == 2] += 30
    audit = pycrust.audit_labels(x, y)
    assert 2 not in y[np.r_[audit.outliers, audit.suspects]]


def test_a_remote_cluster_of_a_common_class_is_no_junk():
    x, y = blobs([400, 400])
    x[:5] += 10
    audit = pycrust.audit_labels(x, y)
    assert not set(range(5)) & {*audit.outliers, *audit.suspects}


@pytest.mark.parametrize("value", [1e3, 1e9, 1e30])
def test_one_wild_row_is_an_outlier_and_spoils_nothing(value):
    x, y = blobs([300] * 4)
    labels = flip(y, 0.2)
    x[7] = value
    audit = pycrust.audit_labels(x, labels)
    assert 7 in audit.outliers
    assert np.mean(audit.likely == y) > 0.98
