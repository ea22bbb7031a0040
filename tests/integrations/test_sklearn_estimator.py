import numpy as np
import pytest
import reference
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from pycrust.integrations.sklearn import KMedoids


def test_scikit_learns_own_checks():
    results = check_estimator(KMedoids(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "precomputed"])
def test_the_attributes_agree_with_the_distances(metric):
    x, weights = reference.blobs(150, 4).astype(float), np.arange(150) % 3
    x = {"precomputed": reference.distances(x), "cosine": x}.get(metric, x + 1e7)
    fitted = KMedoids(5, metric=metric).fit(x, sample_weight=weights)
    distances = reference.distances(x, metric)[:, fitted.medoid_indices_]
    assert weights[fitted.medoid_indices_].all()
    assert fitted.labels_.tolist() == fitted.predict(x).tolist() == distances.argmin(1).tolist()
    np.testing.assert_allclose(fitted.transform(x), distances, atol=1e-6)
    assert fitted.inertia_ == pytest.approx(distances.min(1) @ weights, rel=1e-5)
    assert fitted.score(x, sample_weight=weights) == pytest.approx(-fitted.inertia_, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_distances_whose_squares_do_not_fit_a_float32(scale):
    x = reference.blobs(60, 4).astype(np.float32)
    fitted = KMedoids(3).fit(x * np.float32(scale))
    expected = reference.distances(x)[:, fitted.medoid_indices_]
    np.testing.assert_allclose(fitted.transform(x * np.float32(scale)) / scale, expected, atol=1e-4)


def test_an_integer_random_state_stands_for_a_random_state_of_that_seed():
    x = reference.blobs(3000, 4)
    first, again, drawn, other = (
        KMedoids(20, solver="approximate", refine=False, random_state=state).fit(x).medoid_indices_
        for state in (3, 3, np.random.RandomState(3), 4)
    )
    assert first.tolist() == again.tolist() == drawn.tolist() != other.tolist()


@pytest.mark.parametrize("estimator", [KMeans, KMedoids])
def test_empty_clusters_are_announced_as_by_k_means(estimator):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\).*n_clusters \(5\)"):
        fitted = estimator(5).fit(np.repeat(np.eye(3), 10, 0))
    assert len(set(fitted.labels_)) == 3


def test_similarities_are_refused():
    with pytest.raises(ValueError, match="similarities"):
        KMedoids(2, metric="precomputed").fit(np.eye(4))
