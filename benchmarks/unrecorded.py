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
from sklearn.model_selection import GroupKFold

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import Fold, Variable
from cibp_jax.data.load import load_dataset
from cibp_jax.data.scaling import describe_problem
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.factor_measures import association
from cibp_jax.evaluation.unrecorded import discover
from cibp_jax.methods import build_method
from cibp_jax.statistics.components import principal_components
from cibp_jax.statistics.erasure import standardize
from cibp_jax.statistics.factors import find_factors

AGREEMENT = 0.9


def drawn(cells, patients, seed):
    """For each of four folds: rows whose view goes with the label, as many where it does not, and test rows."""
    rng = np.random.default_rng(seed)
    for others, test in GroupKFold(4, shuffle=True, random_state=seed).split(cells, groups=patients):
        pools = [others[cells[others] == cell] for cell in range(4)]
        shares = np.array([[AGREEMENT, 1 - AGREEMENT, 1 - AGREEMENT, AGREEMENT], [0.5] * 4]) / 2
        counts = (shares * (list(map(len, pools)) / shares).min()).astype(int)
        tied, fair = (np.concatenate([rng.choice(pools[k], row[k], False) for k in range(4)]) for row in counts)
        yield tied, fair, test


def scores_of(dataset, label, rows, test, confounder=None):
    """Probabilities on `test` from `linear`, or from `deconfound` if there is a `confounder` for `rows`."""
    known = () if confounder is None else (Variable("c", np.zeros(len(dataset)), ("off", "on")),)
    for variable in known:
        variable.values[rows] = confounder
    dataset = dataclasses.replace(dataset, label=label, confounders=known)
    name, problem = "deconfound" if known else "linear", describe_problem(dataset, rows)
    is_val = dataset.groups[rows] % 7 == 0  # Both methods cross-fit over training and validation rows together.
    fold = Fold(rows[~is_val], rows[is_val], {"test": test})
    trained = Trained.solved(name, build_method(name, Settings(), problem), problem, dataset, [fold])
    return trained.predict(trained.best, dataset.inputs[test])["probabilities"][:, 1]


def route(dataset, options):
    """Mean and worst cell of each model, and how well the audit's first factor tells the view."""
    view, table = (dataset.table["view"] == "AP").to_numpy(), dataset.table
    for name, y in {"male": table["sex"] == "M", "pneumonia": table["pneumonia"] == 1}.items():
        label, cells = Variable(name, y.to_numpy(float), ("no", "yes")), 2 * y.to_numpy(int) + view
        accuracies, firsts = {}, {"all rows": [], "one fold's rows": []}
        for seed in range(options.seed, options.seed + options.draws):
            said = collections.defaultdict(lambda: np.zeros(len(dataset)))
            for tied, fair, test in drawn(cells, dataset.groups, seed):
                x = standardize(dataset.inputs[tied])[0].astype(np.float32)
                offered = {
                    "search": find_factors(x, cells[tied] // 2, dataset.groups[tied], axes=0, seed=seed).values(x),
                    "PCA + ICA": pca_ica(x, [x], seed, counts=[8])[0],
                }
                said["plain"][test] = scores_of(dataset, label, tied, test)
                said["oracle"][test] = scores_of(dataset, label, fair, test)
                said["view given"][test] = scores_of(dataset, label, tied, test, view[tied])
                for finder, switches in offered.items():
                    strengths = [association(each, label.take(tied)).strength or 0 for each in switches.T]
                    chosen = switches[:, np.argmax(strengths)] if strengths else None
                    said[finder][test] = scores_of(dataset, label, tied, test, chosen)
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
