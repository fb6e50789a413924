import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from cibp_jax.evaluation.probes import confounder_baseline, confounder_probe
from cibp_jax.evaluation.scores import scores
from cibp_jax.evaluation.strata import as_variable
from cibp_jax.evaluation.views import saliency_map, tsne, weighted_by_variation


@pytest.mark.parametrize("categorical", [False, True])
def test_the_probe_recovers_only_what_the_label_does_not_tell(categorical):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    confounder = y + rng.normal(size=600)
    confounder = np.digitize(confounder, [0, 1]) if categorical else confounder
    fair = 3 * y[:, None] + rng.normal(size=(600, 6))
    blind = confounder_probe(fair, confounder, y)
    assert 0.97 < blind.loss < 1.1
    assert confounder_probe(np.column_stack([fair, confounder]), confounder, y).loss < 0.6


def test_the_probe_finds_a_curve_and_does_not_learn_patients_by_heart():
    rng = np.random.default_rng(0)
    features, y = rng.normal(size=(600, 2)), np.arange(600) % 2
    assert confounder_probe(features, np.hypot(*features.T), y).correlation > 0.9
    groups = np.repeat(np.arange(30), 20)
    data = rng.normal(size=(30, 20))[groups], rng.normal(size=30)[groups], groups % 2
    assert confounder_probe(*data).loss < 0.2
    assert confounder_probe(*data, groups).loss > 0.8


def test_the_baseline_comes_near_the_best_possible():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    c = rng.uniform(1, 4, 3000) + 2 * y  # A third of each class lies in the overlap.
    label, confounder = as_variable(y), as_variable(np.where(np.arange(3000) < 10, np.nan, c))
    assert scores(label, confounder_baseline(label, [confounder]))["balanced_accuracy"] == pytest.approx(
        5 / 6, abs=0.02
    )
    amount = as_variable((c - 3.5) ** 2)
    assert scores(amount, confounder_baseline(amount, [confounder]))["r2"] > 0.97


def test_saliency_gives_each_example_an_equal_say():
    np.testing.assert_allclose(saliency_map(np.array([[-1000, 0, 0], [0, 1, 1], [0, 0, 0]])), [0.5, 0.25, 0.25])
    assert not saliency_map(np.zeros((3, 4, 4, 1))).any()


def test_an_input_that_never_varies_has_no_weighted_saliency():
    signals = np.array([[5, 0, 0], [5, 1, 3]])[..., None]
    np.testing.assert_allclose(weighted_by_variation(np.full((3, 1), 1 / 3), signals)[:, 0], [0, 0.25, 0.75])


def test_tsne_keeps_clusters_apart_and_survives_dead_features():
    side = np.arange(60) % 2
    assert silhouette_score(tsne(8 * side[:, None] + np.random.default_rng(0).normal(size=(60, 5))), side) > 0.5
    assert tsne(np.ones((60, 5))).shape == (60, 2)
