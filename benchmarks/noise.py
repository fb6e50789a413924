"""How often the interval of a test score covers chance, when the inputs are noise and patients repeat.

python benchmarks/noise.py [--studies=200] [--method=linear]

Each patient has a label, a fingerprint of noise, and several rows that differ a little from that fingerprint. A model
can recognise patients, but can learn nothing about new ones, so 95% of the intervals should cover 0.5.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import cibp_jax
from cibp_jax.api.study import read_study
from cibp_jax.config.data import DataOptions
from cibp_jax.evaluation.scores import Predictions, scores_with_intervals

PATIENTS, FEATURES = 200, 50
DESIGNS = {
    "one split": {"group": "patient_id"},
    "5 folds": {"group": "patient_id", "folds": 5},
    "rows as independent (control)": {"group": "none"},
}


def noise_study(seed):
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(PATIENTS), random.integers(1, 7, PATIENTS))
    features = random.normal(size=(PATIENTS, FEATURES))[patient] + 0.3 * random.normal(size=(len(patient), FEATURES))
    label = random.integers(2, size=PATIENTS)[patient]
    return pd.DataFrame(features).add_prefix("f").assign(patient_id=patient, visit_no=np.arange(len(patient)), y=label)


def intervals(table, method, design):
    """The test scores that a report would show, without its slower analyses."""
    data = {"table": table, "inputs": "*", "label": "y", **design}
    model = cibp_jax.train(**data, method=method, report=False, quiet=True)
    dataset, folds = read_study(DataOptions(**data), model.files, model.config)
    rows = np.sort(np.concatenate([fold.tests["test"] for fold in folds]))
    predicted = model.predict(table.iloc[rows])
    predictions = Predictions(predicted["prediction"].to_numpy(), predicted[["p_0", "p_1"]].to_numpy())
    return scores_with_intervals(dataset.label.take(rows), predictions, dataset.groups[rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--method", default="linear")
    options = parser.parse_args()
    for name, design in DESIGNS.items():
        found = [intervals(noise_study(seed), options.method, design) for seed in range(options.studies)]
        for score in ("balanced_accuracy", "auc"):
            estimates = [each[score] for each in found]
            covered = binomtest(sum(each.low <= 0.5 <= each.high for each in estimates), len(estimates))
            low, high = covered.proportion_ci()
            print(
                f"{name}, {score}: {covered.statistic:.1%} cover chance ({low:.1%} to {high:.1%}), "
                f"{np.mean([each.low > 0.5 for each in estimates]):.1%} lie above it, "
                f"mean {np.mean([each.value for each in estimates]):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
