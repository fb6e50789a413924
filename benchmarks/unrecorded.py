"""Measures the audit's search, and discover-then-remove, on X-rays: figures of docs/results/discovery.md.

    python benchmarks/unrecorded.py {route,false_alarms} --data_dir=DIR

The view is never given to a search or a model, except in the row that says so. It draws the rows and scores the result.
"""

import argparse
import collections
import dataclasses

import numpy as np
import pandas as pd
from discovery import pca_ica, with_features
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import Variable
from cibp_jax.data.load import load_dataset
from cibp_jax.data.scaling import describe_problem
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.factor_measures import association
from cibp_jax.evaluation.unrecorded import discover
from cibp_jax.experiments.common.real_attributes import AGREEMENT, REAL_BENCHMARKS, draw_folds
from cibp_jax.methods import build_method
from cibp_jax.statistics.components import principal_components
from cibp_jax.statistics.erasure import standardize
from cibp_jax.statistics.factors import find_factors


def scores_of(dataset, fold, confounder=None):
    """Test probabilities from `linear`, or from `deconfound` if there is a 0/1 `confounder`."""
    known = () if confounder is None else (Variable("c", confounder.astype(float), ("off", "on")),)
    dataset = dataclasses.replace(dataset, confounders=known)
    name, problem = "deconfound" if known else "linear", describe_problem(dataset, fold.train)
    trained = Trained.solved(name, build_method(name, Settings(), problem), problem, dataset, [fold])
    return trained.predict(trained.best, dataset.inputs[fold.tests["test"]])["probabilities"][:, 1]


def switches_of(dataset, train, seed):
    """From each finder, for all rows, the switch that goes most with the label in the `train` rows that it searched."""
    standard, mean, scale = standardize(dataset.inputs[train])
    fitted, x, label = standard.astype(np.float32), ((dataset.inputs - mean) / scale).astype(np.float32), dataset.label
    offered = {
        "search": find_factors(fitted, label.values[train], dataset.groups[train], axes=0, seed=seed).values(x),
        "PCA + ICA": pca_ica(fitted, [x], seed, counts=[8])[0],
    }
    return {
        finder: max(switches.T, key=lambda on: association(on[train], label.take(train)).strength or 0, default=None)
        for finder, switches in offered.items()
    }


def route(x_rays, options):
    """Mean and worst cell of each model, and how well the audit's first factor tells the view."""
    for name in ("xray_sex_view", "xray_pneumonia_view"):
        label, confounder = (each.of(x_rays.table) for each in REAL_BENCHMARKS[name][1:])
        dataset = dataclasses.replace(x_rays, label=label, confounders=(confounder,))
        y, view = label.values > 0, confounder.values > 0
        cells, accuracies, firsts = 2 * y + view, {}, {"all rows": [], "one fold's rows": []}
        for seed in range(options.seed, options.seed + options.draws):
            said = collections.defaultdict(lambda: np.zeros(len(x_rays)))
            for fold, fair in zip(*(draw_folds(dataset, share, (seed,)) for share in (AGREEMENT, 0.5)), strict=True):
                test = fold.tests["test"]
                said["oracle"][test] = scores_of(dataset, fair)
                for model, given in (
                    {"plain": None, "view given": view} | switches_of(dataset, fold.train, seed)
                ).items():
                    said[model][test] = scores_of(dataset, fold, given)
                firsts["one fold's rows"].append(first_factor(dataset, label, said["plain"], test, view, seed))
            firsts["all rows"].append(first_factor(dataset, label, said["plain"], np.arange(len(dataset)), view, seed))
            for model, scores in said.items():
                accuracies.setdefault(model, []).append(pd.Series((scores > 0.5) == y).groupby(cells).mean())
        means = {model: np.mean(each) for model, each in accuracies.items()}
        for model, each in accuracies.items():
            gap = (means[model] - means["plain"]) / (means["oracle"] - means["plain"])
            figures = f"{100 * means[model]:.1f} / {100 * np.min(each, 1).mean():.1f}, {gap:.0%} of the gap"
            print(f"{name}, {model}: {figures}; by draw", (100 * np.mean(each, 1)).round(1), flush=True)
        for rows, each in firsts.items():
            print(f"{name}, the audit's first factor on {rows}:", np.round(each, 3), flush=True)


def first_factor(dataset, label, scores, rows, view, seed):
    """Its balanced accuracy for the view, if the audit says that the model depends on it."""
    table = pd.DataFrame({"y": label.values[rows], "patient": dataset.groups[rows], "score": scores[rows]})
    found = cibp_jax.audit(
        table, label="y", prediction="score", group="patient", inputs=dataset.inputs[rows], seed=seed
    )
    if not any(factor.detected for factor in found.findings.unrecorded.factors.values()):
        return np.nan
    return 0.5 + abs(balanced_accuracy_score(view[rows], found.factors["factor_0"] > 0) - 0.5)


def false_alarms(dataset, options):
    """Audits of 300 X-rays by a model that sees only the label, with noise that each patient's rows partly share."""
    components = principal_components(standardize(dataset.inputs)[0])
    # Turned, since the audit standardises columns. With 128 in place of thousands, each search is quicker.
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(len(components.spread),) * 2))[0]
    inputs, alarms = components.rows * components.spread @ turn, 0
    for seed in range(options.seed, options.seed + options.studies):
        rng = np.random.default_rng(seed)
        rows = np.argsort(rng.permutation(len(dataset))[dataset.groups])[:300]
        label, groups = dataset.label.take(rows), pd.factorize(dataset.groups[rows])[0]
        score = 2 * label.values + rng.normal(size=len(rows)) + rng.normal(size=len(rows))[groups]
        found = discover(inputs[rows], score[:, None], None, label, groups, seed=seed).search
        alarms += any(factor.detected for factor in found.factors.values())
    low, high = binomtest(alarms, options.studies).proportion_ci()
    print(f"{alarms} false alarms in {options.studies} audits; 95% interval {low:.1%} to {high:.1%}")


def main():
    parts = {part.__name__: part for part in (route, false_alarms)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--seed", type=int, default=100, help="Of the first draw or study.")
    parser.add_argument("--draws", type=int, default=2)
    parser.add_argument("--studies", type=int, default=300)
    options = parser.parse_args()
    dataset = with_features(load_dataset(DataOptions(dataset="nih_cxr", data_dir=options.data_dir)))
    for name in options.parts:
        parts[name](dataset, options)


if __name__ == "__main__":
    main()
