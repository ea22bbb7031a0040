import numpy as np
import pytest
from noisy_data import blobs, flip
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier

from pycrust import Gradients, select
from pycrust.selection.trust import audit_labels, label_trust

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
    trust = label_trust(gradients)
    assert roc_auc_score(right, trust) > 0.93
    assert 1 - trust.mean() == pytest.approx(1 - right.mean(), abs=0.06)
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


def test_a_good_model_improves_on_a_poor_embedding(hard):
    x, labels, right = hard
    logits = LogisticRegression(alpha=100).fit(x, labels).decision_function(x)
    blended = label_trust(Gradients(x, logits, labels), embedding=x[:, :30])
    assert (
        roc_auc_score(right, blended) > roc_auc_score(right, label_trust(x[:, :30], labels)) + 0.02
    )


def test_probabilities_count_as_far_as_they_predict(hard):
    x, labels, right = hard
    good = cross_val_predict(LogisticRegression(alpha=100), x, labels, method="predict_proba")
    idle = np.random.default_rng(0).dirichlet(np.ones(5), len(x))
    alone, helped, hindered = (
        roc_auc_score(right, label_trust(x[:, :20], labels, probabilities=given))
        for given in (None, good, idle)
    )
    assert helped > roc_auc_score(right, good[np.arange(len(x)), labels]) - 0.005 > alone + 0.05
    assert hindered == pytest.approx(alone, abs=0.005)


def test_probabilities_alone_can_find_the_errors(hard):
    x, labels, right = hard
    rough = cross_val_predict(LogisticRegression(alpha=100), x, labels, method="predict_proba")
    audit = audit_labels(np.zeros((len(x), 1)), labels, probabilities=rough.round(1))
    assert np.mean((audit.trust > 0.5) == right) > 0.8  # believing all scores 0.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p[1:], "one row for each of 2000"),
        (lambda p: p[:, 1:], "each of the 5 classes"),
        (np.log, "logits need a softmax"),
        (lambda p: p * np.nan, "row 0"),
    ],
)
def test_bad_probabilities_are_named(hard, change, message):
    x, labels, _ = hard
    with pytest.raises(ValueError, match=f"probabilities.*{message}"):
        label_trust(x, labels, probabilities=change(np.full((len(x), 5), 0.2)))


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
