"""Label 60 digits in three rounds with scikit-activeml, at random and by medoids."""

import numpy as np
from noisy_digits import noisy_digits
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import RandomSampling
from skactiveml.utils import call_func
from sklearn.linear_model import LogisticRegression

from pycrust.integrations.skactiveml import MedoidSampling

x, answers, x_test, y_test = noisy_digits(0)
accuracy = {}
for strategy in (RandomSampling, MedoidSampling):
    clf = SklearnClassifier(LogisticRegression(alpha=0.1), classes=np.arange(10), random_state=0)
    y, query = np.full(len(x), np.nan), strategy(random_state=0).query
    for _ in range(3):
        asked = call_func(query, X=x, y=y, clf=clf, batch_size=20)
        y[asked] = answers[asked]
    accuracy[strategy.__name__] = clf.fit(x, y).score(x_test, y_test)
    print(f"{strategy.__name__}: accuracy {accuracy[strategy.__name__]:.3f}")
