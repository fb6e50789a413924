"""The analysis and the report, on stand-in models whose right answers are known."""

import dataclasses
import html
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from cibp_jax.data.dataset import Dataset, Fold, InputSpec, Variable
from cibp_jax.engine.plan import Run
from cibp_jax.evaluation.metrics import MethodMetrics, Metrics
from cibp_jax.evaluation.records import jsonable
from cibp_jax.evaluation.runs.job import describe_data, evaluate
from cibp_jax.protocol import Candidate, Problem
from cibp_jax.reporting.answer import summary_lines
from cibp_jax.reporting.training import write_training_report

ROWS = 900


def make_run(index, seed, fold, setting):
    history = {"train/loss": [(10, 1.0), (20, 0.5)], "val/criterion": [(10, 0.5), (20, 0.6)]}
    return Run(index, seed, fold, setting, "done", 20, 10, 0.5, history=history)


@dataclasses.dataclass
class Linear:
    """Adds the first input, which is the signal, to 1 − lam times the second, which is the confounder."""

    runs: list
    chosen: list
    categorical: bool = True
    method = SimpleNamespace(decode=None)

    @property
    def problem(self):
        return Problem(None, ("no", "yes") if self.categorical else None, (), 0, False)

    @property
    def best(self):
        return self.chosen[0]

    def apply(self, run, inputs, confounders):
        features = inputs.reshape(len(inputs), -1)[:, :2] * [1, 1 - run.setting["lam"]]
        score = features.sum(axis=1) + 0.05 * run.seed
        outputs = {"features": features + 100 * run.fold, "prediction": score}  # Each fold has its own feature space.
        return outputs | ({"probabilities": softmax(np.outer(score, [0, 1]), axis=1)} if self.categorical else {})

    def candidates(self, run):
        return [Candidate("the sum", 0.1, 1.0), Candidate("the first alone", 0.2, 0.0)]

    def scaling(self, run):
        return SimpleNamespace(x_scale=1, y_scale=1)

    def input_gradients(self, run, inputs, confounders):
        return np.broadcast_to(np.arange(inputs[0].size) == 0, (len(inputs), inputs[0].size)).reshape(inputs.shape)


def make_dataset(shape=(3,), categorical=True, confounded=True):
    """The confounder follows the label, except in the last third, where it opposes it."""
    rng = np.random.default_rng(0)
    y = rng.choice([-1.0, 1.0], ROWS) if categorical else rng.normal(size=ROWS)
    c = np.where(np.arange(ROWS) < 600, y, -y) + rng.normal(size=ROWS)
    c = c if categorical else (c > 0).astype(float)
    inputs = rng.normal(size=(ROWS, np.prod(shape)))
    inputs[:, 0], inputs[:, 1] = y + rng.normal(size=ROWS), c
    label = Variable("y", (y + 1) / 2, ("no", "yes")) if categorical else Variable("y", y)
    confounders = (Variable("c", c, None if categorical else ("girl", "boy")),) if confounded else ()
    spec = InputSpec("array", shape, "float64")
    return Dataset(inputs.reshape(ROWS, *shape), spec, pd.DataFrame(), label, confounders, (), np.arange(ROWS))


def linear(lam, seeds=1, folds=1, **fields):
    runs = [make_run(seed * folds + fold, seed, fold, {"lam": lam}) for seed in range(seeds) for fold in range(folds)]
    return Linear(runs, runs, **fields)


def evaluated(models, dataset, folds):
    methods = {
        name: MethodMetrics({"recipe": "default"}, model.runs, [run.index for run in model.chosen], model.best.index)
        for name, model in models.items()
    }
    return evaluate(Metrics(describe_data("toy", dataset, folds), methods), models, dataset, folds)


def report(models, dataset, folds, path):
    results = evaluated(models, dataset, folds)
    write_training_report(path, results)
    return results.metrics, html.unescape(path.read_text(encoding="utf-8"))


FOLD = Fold(np.arange(100), np.arange(100, 200), {"test": np.arange(200, 600), "test_reversed": np.arange(600, 900)})


def test_two_methods_with_a_sweep_and_a_diverged_run(tmp_path):
    runs = [make_run(2 * seed + lam, seed, 0, {"lam": lam}) for seed in range(3) for lam in (0, 1)]
    runs[5].status = "diverged"
    dataset = make_dataset()
    models = {"fair": Linear(runs, [runs[1], runs[3]]), "plain": linear(0, seeds=3)}
    metrics, page = report(models, dataset, [FOLD], tmp_path / "report.html")
    plain, fair = (jsonable(metrics.performances[name]) for name in ("plain", "fair"))

    inputs, truth = dataset.inputs[200:600], dataset.label.values[200:600]
    accuracies = [np.mean((inputs[:, :2].sum(axis=1) + 0.05 * seed > 0) == truth) for seed in range(3)]
    test = plain["tests"]["test"]
    assert [seed["scores"]["accuracy"] for seed in test["seeds"]] == pytest.approx(accuracies)
    assert test["median"]["scores"]["accuracy"] == pytest.approx(np.median(accuracies))
    assert test["worst"]["scores"]["accuracy"] == pytest.approx(min(accuracies))
    assert plain["tests"]["test_reversed"]["median"]["scores"]["accuracy"] < 0.6
    assert test["audit"]["confounders"]["c"]["detected"]
    assert not fair["tests"]["test"]["audit"]["confounders"]["c"]["detected"]
    assert plain["features"]["c"]["probe"]["loss"] < 0.1 < 0.95 < fair["features"]["c"]["probe"]["loss"]
    leaning, blind = (entry["tests"]["test"]["median"]["confounders"]["c"]["dcor2"] for entry in fair["sweep"])
    assert blind < 0.02 < 0.4 < leaning
    assert [entry["chosen"] for entry in fair["sweep"]] == [False, True]

    assert metrics.comparison.reference == "plain"
    pair = next(pair for pair in metrics.comparison.pairs if pair.test == "test_reversed")
    assert pair.difference.low > 0.2
    assert pair.delong.p_value < 1e-6
    for text in (page, "\n".join(summary_lines(metrics))):
        assert "1 of 6 runs of fair diverged and are left out: run 5, seed 2, lam=1" in text
        assert "test_reversed" in text
        assert "With no removal, plain gets" in text
        assert " chose the sum in 2 of 2 runs, ahead of the first alone." in text


def test_predictions_are_pooled_over_folds_and_features_are_not():
    folds = [Fold(np.arange(600, 800), np.arange(800, 900), {"test": rows}) for rows in np.split(np.arange(600), 3)]
    test = jsonable(
        evaluated({"plain": linear(0, seeds=2, folds=3)}, make_dataset(), folds)
        .metrics.performances["plain"]
        .first_test
    )
    assert [(seed["rows"], seed["runs"]) for seed in test["seeds"]] == [(600, [0, 1, 2]), (600, [3, 4, 5])]
    low, high = (test["audit"]["scores"]["accuracy"][end] for end in ("low", "high"))
    accuracy = test["audit"]["scores"]["accuracy"]["value"]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(2 * accuracy * (1 - accuracy) / 600), rel=0.15)
    assert test["median"]["confounders"]["c"]["dcor2"] > 0.4  # Pooled, the folds' offsets would hide it.


def test_regression_gives_the_signed_error_of_each_group(tmp_path):
    dataset = make_dataset(categorical=False)
    models = {"plain": linear(0, categorical=False), "fair": linear(1, categorical=False)}
    metrics, page = report(models, dataset, [FOLD._replace(tests={})], tmp_path / "report.html")
    errors = metrics.performances["plain"].tests["validation"].median.confounders["c"]
    error = (dataset.inputs[:, :2].sum(axis=1) - dataset.label.values)[FOLD.val]
    boy = dataset.inputs[FOLD.val, 1] == 1
    assert errors.signed_error == pytest.approx({"girl": error[~boy].mean(), "boy": error[boy].mean()})
    assert errors.error_gap == pytest.approx(error[boy].mean() - error[~boy].mean())
    assert "no test rows" in page and "mean absolute error" in page


@pytest.mark.parametrize("shape", [(20, 3), (6, 6, 1), (5, 6, 7, 1)])
def test_signals_pictures_and_volumes_without_confounders(shape, tmp_path):
    _, page = report({"plain": linear(0)}, make_dataset(shape, confounded=False), [FOLD], tmp_path / "report.html")
    assert "Saliency of the best run" in page
    assert "dcor²" not in page


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 45), st.booleans(), st.sampled_from([0, 0.5, 1]), st.integers(1, 9), st.booleans())
def test_any_test_set_can_be_analysed_however_small_or_incomplete(rows, categorical, missing, group_size, one_label):
    dataset = make_dataset(categorical=categorical)
    dataset.confounders[0].values[: int(missing * rows)] = np.nan
    if one_label:
        dataset.label.values[:rows] = 1
    dataset = dataclasses.replace(dataset, groups=np.arange(ROWS) // group_size)
    folds = [FOLD._replace(tests={"test": np.arange(rows)})]
    metrics, _ = evaluated(dict.fromkeys(["a", "plain"], linear(0, categorical=categorical)), dataset, folds)
    assert metrics.performances["a"].first_test.rows == rows


def test_a_report_on_one_test_row_with_no_confounder_recorded(tmp_path):
    dataset = make_dataset()
    dataset.confounders[0].values[0] = np.nan
    _, page = report({"plain": linear(0)}, dataset, [FOLD._replace(tests={"test": np.arange(1)})], tmp_path / "r.html")
    assert "cannot be tested" in page
