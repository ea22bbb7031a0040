"""`audit_labels` beside cleanlab, on every set under every kind of noise.

cleanlab gets five-fold probabilities: of logistic regression on embeddings and pixels, and of
boosted trees on tables. Both of its rankings are shown, self-confidence (its default) and margin.
"""

import time
import warnings

import numpy as np
from accuracy import print_head, print_row
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from labelled import FEATURES, TABLES, labellings
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from threadpoolctl import threadpool_limits

import pycrust

TUNED_ON = {"CIFAR-10", "CIFAR-100", "MSTAR", "Fashion-MNIST", "Vehicle", "wine"}
SEED = 101  # the constants were chosen on seed 0


def by_pycrust(x, given):
    """Scores that are low for a wrong label, and which labels are accused."""
    audit = pycrust.audit_labels(x, given, threads=1)
    return [audit.trust], audit.trust < 0.5


def by_cleanlab(x, given, table):
    model = (
        HistGradientBoostingClassifier(random_state=0) if table else LogisticRegression(alpha=1 / 3)
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    chances = cross_val_predict(model, x, given, cv=folds, method="predict_proba")
    rankings = "self_confidence", "normalized_margin"
    scores = [get_label_quality_scores(given, chances, method=name) for name in rankings]
    return scores, find_label_issues(given, chances, n_jobs=1)


def timed(judge, *arguments):
    with threadpool_limits(1):
        start = time.process_time()
        return *judge(*arguments), time.process_time() - start


def rows(folder):
    warnings.simplefilter("ignore")
    clean, noisy = [], []
    print_head("Data", "Labels", "AP", "cleanlab", "by margin", "F1", "cleanlab")
    for name, load in (FEATURES | TABLES).items():
        data, title, seconds = load(folder), name + "*" * (name in TUNED_ON), np.zeros(2)
        for kind, given in labellings(data, SEED).items():
            wrong = given != data.y
            ours, accused, own_time = timed(by_pycrust, data.x, given)
            theirs, issues, rival_time = timed(by_cleanlab, data.x, given, name in TABLES)
            seconds += own_time, rival_time
            if kind == "clean":
                shares = f"{accused.mean():.1%}", f"{issues.mean():.1%}"
                continue
            cells = [average_precision_score(wrong, -score) for score in ours + theirs]
            noisy.append(cells := [*cells, f1_score(wrong, accused), f1_score(wrong, issues)])
            print_row(title, kind, *(f"{cell:.3f}" for cell in cells))
        clean.append((title, *shares, f"{seconds[1] / seconds[0]:.0f}×"))
    print_row("Mean", "", *(f"{cell:.3f}" for cell in np.mean(noisy, 0)))
    print_head("Data", "Clean labels accused", "cleanlab", "cleanlab's time over ours")
    for row in clean:
        print_row(*row)
