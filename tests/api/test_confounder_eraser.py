import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from cibp_jax import ConfounderEraser, UserError


class WithOwnConfounder(ConfounderEraser):
    """scikit-learn's checks know nothing of a third argument."""

    def fit(self, X, y=None):
        rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, confounders=np.arange(rows) % 3)


def embeddings(seed, agreement):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=1500)
    site = y ^ (rng.random(1500) > agreement)
    x = rng.normal(size=(1500, 8)) + np.outer(y, 2 * np.eye(8)[0]) + np.outer(site, 4 * np.eye(8)[1])
    return x, np.array(["well", "ill"])[y], np.array(["north", "south"])[site]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("shrink", [False, True])
def test_it_passes_scikit_learns_checks(shrink):
    check_estimator(WithOwnConfounder(shrink=shrink))


@pytest.mark.parametrize("shrink", [False, True])
def test_a_pipeline_with_it_survives_a_reversed_tie(shrink):
    (x, y, site), reversed_rows = embeddings(0, 0.9), embeddings(1, 0.1)[:2]
    erased = make_pipeline(ConfounderEraser(shrink), LogisticRegression()).fit(x, y, confoundereraser__confounders=site)
    assert erased.score(*reversed_rows) > 0.8 > 0.6 > LogisticRegression().fit(x, y).score(*reversed_rows)


def test_metadata_routing_reaches_it_and_tables_keep_their_names():
    x, y, site = embeddings(0, 0.9)
    frame = pd.DataFrame(x, columns=list("abcdefgh"), index=np.arange(len(x))[::-1])
    confounders = pd.DataFrame({"site": np.where(x[:, 7] > 1, None, site), "age": x[:, 6]}, index=frame.index)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(ConfounderEraser().set_fit_request(confounders=True), LogisticRegression())
        assert cross_val_score(pipeline, frame, y, params={"confounders": confounders}, cv=2).mean() < 0.88
    erased = ConfounderEraser().set_output(transform="pandas").fit_transform(frame, y, confounders=confounders)
    assert list(erased) == list(frame) and erased["g"].std() < 0.1


def test_bad_input_is_named():
    x, y, site = embeddings(0, 0.9)
    with pytest.raises(UserError, match="needs confounders"):
        ConfounderEraser().fit(x, y)
    with pytest.raises(UserError, match="confounders has 10 rows"):
        ConfounderEraser().fit(x, y, site[:10])
    with pytest.raises(UserError, match="y is missing"):
        ConfounderEraser().fit(x, [None, *y[1:]], site)
