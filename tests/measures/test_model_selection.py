import pickle

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

from crossent import CrossentError, scorer

X, CODES = load_iris(return_X_y=True)
MODEL = LogisticRegression(max_iter=1000)


@pytest.mark.parametrize("names", [["c", "a", "b"], [3, 1, 2], [True, False, False]])
def test_it_agrees_with_scikit_learn(names):
    y = np.array(names)[CODES]
    ours = cross_val_score(MODEL, X, y, scoring=pickle.loads(pickle.dumps(scorer)))
    assert ours == pytest.approx(cross_val_score(MODEL, X, y, scoring="neg_log_loss"))


def test_a_fold_may_lack_a_class_and_an_unseen_one_is_impossible():
    model = MODEL.fit(X[50:], CODES[50:])
    q, w = model.predict_proba(X[100:])[:, 1], np.arange(50)
    assert scorer(model, X[100:], CODES[100:], w) == pytest.approx(np.average(np.log(q), weights=w))
    assert scorer(model, X, CODES) == -np.inf


def test_a_model_without_probabilities_is_refused():
    with pytest.raises(CrossentError, match="LinearSVC lacks predict_proba"):
        scorer(LinearSVC().fit(X, CODES), X, CODES)
