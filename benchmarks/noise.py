"""How often the interval of a test score covers chance, when the inputs are noise and patients repeat.

python benchmarks/noise.py [--studies=200] [--first_seed=0]

Each patient has a label, a fingerprint of noise, and several rows that differ a little from that fingerprint. A model
can recognise patients, but can learn nothing about new ones, so 95% of the intervals should cover 0.5.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import binomtest

from cibp_jax.api import record
from cibp_jax.api.request import Request
from cibp_jax.api.train import plan_jobs
from cibp_jax.data.load import load_dataset
from cibp_jax.data.scaling import describe_problem, problem_of_fold
from cibp_jax.data.splits import make_folds
from cibp_jax.evaluation.cross_validation import over_folds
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


def intervals(table, design):
    """The test scores that a report of `--method=linear` shows. It skips the checkpoints and the other analyses."""
    request = Request.of({"table": table, "inputs": "*", "label": "y", "method": "linear", **design})
    dataset = load_dataset(request.data)
    folds = make_folds(dataset, request.data.folds, request.data.data_seed)
    config = record.new_config(request, dataset, describe_problem(dataset, folds[0].train))
    ((task, runs),), _ = plan_jobs(request, dataset, folds, config)
    decided, probabilities = np.zeros(len(dataset), int), np.zeros((len(dataset), 2))
    for run, fold in zip(runs, folds, strict=True):
        test = fold.tests["test"]
        outputs = task.method.apply(task.prepared(run).context, task.rows(run).scaling.batch(task.stored.take(test)))
        probabilities[test] = softmax(np.asarray(outputs["scores"]), axis=1)
        decided[test] = problem_of_fold(task.problem, dataset, fold.train).decide(probabilities[test])
    rows = np.sort(np.concatenate([fold.tests["test"] for fold in folds]))
    predictions = Predictions(decided, probabilities).take(rows)
    return over_folds(scores_with_intervals(dataset.label.take(rows), predictions, dataset.groups[rows]), len(folds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first_seed", type=int, default=0)
    options = parser.parse_args()
    for name, design in DESIGNS.items():
        found = [intervals(noise_study(options.first_seed + seed), design) for seed in range(options.studies)]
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
