from dataclasses import replace

import numpy as np
import pytest
from noisy_data import blobs, flip
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neural_network import MLPClassifier

from pycrust import Gradients, select
from pycrust.selection.arrays import as_rows
from pycrust.selection.run import Run
from pycrust.selection.trust import audit_labels, label_trust
from pycrust.selection.trust.model import _centrality

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted_to_the_end(rate):
    """Digits, their true labels, and the gradients of a network that fits its given ones."""
    x, y = load_digits(return_X_y=True)
    x, y = (x[:900] - x.mean(0)) / 6, y[:900]
    labels = flip(y, rate)
    network = MLPClassifier((128, 64), learning_rate_init=5e-3, max_iter=150, random_state=0)
    assert network.fit(x, labels).score(x, labels) > 0.99
    features = x
    for weight, bias in zip(network.coefs_[:-1], network.intercepts_, strict=False):
        features = np.maximum(features @ weight + bias, 0)
    logits = features @ network.coefs_[-1] + network.intercepts_[-1]
    return x, y, Gradients(features, logits, labels)


@pytest.fixture(scope="module")
def memorised():
    return fitted_to_the_end(0.4)


def test_a_model_that_has_fitted_its_wrong_labels(memorised):
    _, y, gradients = memorised
    right = gradients.labels == y
    with pytest.warns(RuntimeWarning, match="pass embedding="):
        assert roc_auc_score(right, label_trust(gradients)) > 0.93
    assert right[select(gradients, 100).indices].mean() > 0.9


def test_the_same_model_with_an_embedding(memorised):
    x, y, gradients = memorised
    right = gradients.labels == y
    audit = audit_labels(gradients, embedding=x)
    assert roc_auc_score(right, audit.trust) > 0.99
    assert 1 - audit.trust.mean() == pytest.approx(1 - right.mean(), abs=0.06)
    assert right[select(gradients, 100, embedding=x).indices].mean() > 0.97


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_model_fitted_to_clean_labels_loses_next_to_nothing():
    _, y, gradients = fitted_to_the_end(0)
    assert select(gradients, 100).weights.sum() > 0.95 * len(y)
    assert len(audit_labels(gradients).suspects) < 0.01 * len(y)


@pytest.fixture(scope="module")
def hard():
    """Classes that a linear model tells apart better than neighbours do."""
    x, y = blobs([400] * 5, width=100, spread=0.25)
    labels = flip(y, 0.3)
    return x, labels, labels == y


def test_a_good_model_improves_on_the_vote(hard):
    x, labels, right = hard
    logits = LogisticRegression(alpha=100).fit(x, labels).decision_function(x)
    blended = label_trust(Gradients(x, logits, labels))
    assert roc_auc_score(right, blended) > roc_auc_score(right, label_trust(x, labels)) + 0.01


@pytest.mark.parametrize("scale", [0, 5])
def test_an_untrained_model_does_no_harm(hard, scale):
    x, labels, _ = hard
    logits = scale * np.random.default_rng(0).standard_normal((len(x), 5))
    blended = label_trust(Gradients(x, logits, labels), embedding=x)
    np.testing.assert_allclose(blended, label_trust(x, labels), atol=0.01)


def test_outputs_for_absent_classes_are_ignored(hard):
    x, labels, _ = hard
    logits = np.random.default_rng(0).standard_normal((len(x), 10))
    wide = audit_labels(Gradients(x, logits, 2 * labels))
    narrow = audit_labels(Gradients(x, logits[:, ::2], labels))
    assert np.array_equal(wide.trust, narrow.trust)
    assert np.array_equal(wide.likely, 2 * narrow.likely)


def test_a_model_has_no_say_on_other_classes_than_its_own(hard):
    x, labels, _ = hard
    gradients = Gradients(x, x[:, :5], labels)
    assert np.array_equal(label_trust(gradients, labels < 2), label_trust(x, labels < 2))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_centrality_is_a_difference_of_cosines_natively_and_in_torch(hard, dtype):
    torch = pytest.importorskip("torch")
    # Too little memory to copy these strided rows, or to take them in one chunk.
    x, labels = hard[0].astype(dtype).repeat(2, 1)[:, ::2], hard[1]
    run, rivals = Run.of(memory_limit="1MB", threads=3), [(labels + 1) % 5, (labels + 3) % 5]
    centred = x - x.mean(0, dtype=float)
    cosines = cosine_similarity(centred, [centred[labels == c].mean(0) for c in range(5)])
    own, *others = (cosines[np.arange(len(x)), classes] for classes in (labels, *rivals))
    rows = as_rows(x, "x", run)
    for features in (rows, replace(rows, values=torch.as_tensor(x), device="cpu")):
        found = _centrality(features, labels, rivals, run)
        np.testing.assert_allclose(found, own - np.maximum(*others), atol=1e-9)
