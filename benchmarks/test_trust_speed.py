"""How label_trust's time grows with the rows and the classes."""

import numpy as np
import pytest
import realdata
from labelled import flip
from sklearn.metrics import roc_auc_score

import pycrust
from pycrust.selection.run import Run
from pycrust.selection.search import neighbours
from pycrust.selection.space import as_space
from pycrust.selection.trust.verdict import VOTERS


@pytest.mark.parametrize("n", [100_000, 1_000_000])
def test_growth_with_rows(race, report, n):
    """Jittered copies of Fashion-MNIST, each with its own draw of 40% noise."""
    rng = np.random.default_rng(0)
    source = rng.integers(0, 60_000, n)
    x = realdata.fashion_rows(60_000, 64)[source] + 0.2 * rng.standard_normal((n, 64), np.float32)
    true = realdata.fashion_mnist()["y_train"][source]
    given = flip(true, "uniform", 0.4, rng)

    def search():
        run = Run.of()
        return neighbours(as_space(x, "euclidean", "data", run), VOTERS, run)[0].shape

    times = race({"pycrust": lambda: pycrust.label_trust(x, given), "its search": search}, rounds=1)
    report(f"AUROC {roc_auc_score(given == true, times['pycrust'][1]):.3f}")


@pytest.mark.parametrize("classes", [50, 500, 5000, 50_000])
def test_growth_with_classes(race, report, classes):
    """200,000 rows in Gaussian classes, with 10% of the labels flipped."""
    rng = np.random.default_rng(0)
    true = np.arange(200_000) % classes
    x = (
        2 * rng.standard_normal((classes, 32))[true] + rng.standard_normal((len(true), 32))
    ).astype("f4")
    given = flip(true, "uniform", 0.1, rng)
    times = race({"pycrust": lambda: pycrust.label_trust(x, given)}, rounds=1)
    report(f"AUROC {roc_auc_score(given == true, times['pycrust'][1]):.3f}")
