"""The figures of docs/results/cfnet.md: methods trained on blob images that come in as a user's table and array.

    python benchmarks/cfnet_blobs.py method=plain,cfnet seeds=8 [recipe=paper] [cohort=none] [dataset=blobs_regression]

Every name=value is a keyword of `cibp_jax.train`. Each figure is the median over seeds, with its range.
"""

import sys

import numpy as np

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.blobs import diagonal_mask
from cibp_jax.data.load import load_dataset
from cibp_jax.evaluation.dependence import dcor2


def classification_figures(trained, run, data):
    like, opposite = data.split == "test", data.split == "test_reversed"
    outputs, y, c = trained.apply(run, data.inputs[like]), data.label.values[like], data.confounders[0].values[like]
    saliency = np.abs(trained.input_gradients(run, data.inputs[like][:512])).mean((0, 3))
    return {
        "like": np.mean(outputs["prediction"] == y),
        "reversed": np.mean(trained.apply(run, data.inputs[opposite])["prediction"] == data.label.values[opposite]),
        **{f"dcor² in class {k}": dcor2(outputs["features"][y == k], c[y == k]) for k in (0, 1)},
        "saliency on the diagonal": saliency[diagonal_mask()].sum() / saliency.sum(),
    }


def regression_figures(trained, run, data):
    test = data.split == "test"
    y, group = data.label.values[test], data.confounders[0].values[test]
    errors = trained.apply(run, data.inputs[test])["prediction"] - y
    # The groups differ in age and errors depend on age, so the gap is the one at equal age.
    design = np.c_[group, np.vander((y - y.mean()) / y.std(), 4)]
    return {"MAE": np.abs(errors).mean(), "gap": abs(np.linalg.lstsq(design, errors)[0][0])}


def main(dataset="blobs", data_seed=0, **keywords):
    data = load_dataset(DataOptions(dataset=dataset, data_seed=data_seed))
    roles = {"label": data.label.name, "confounders": [data.confounders[0].name], "split": "part"}
    model = cibp_jax.train(
        table=data.table.assign(part=data.split), inputs=data.inputs, report=False, quiet=True, **roles, **keywords
    )
    figures = classification_figures if data.label.categorical else regression_figures
    for name, trained in model.trained.items():
        rows = [
            {**figures(trained, run, data), "step kept": run.best_step, "validation criterion": run.criterion}
            for run in trained.chosen
        ]
        print(f"{name}, {len(rows)} of {len(trained.runs)} runs")
        for key in rows[0]:
            median, low, high = np.quantile([row[key] for row in rows], [0.5, 0, 1])
            print(f"  {key}: {median:.3f} [{low:.3f}, {high:.3f}]", flush=True)


if __name__ == "__main__":
    main(**dict(argument.split("=", 1) for argument in sys.argv[1:]))
