"""Measures discovery: the figures of docs/results/discovery.md.

    python benchmarks/discovery.py {colour,pacing,factors,route} --data_dir=DIR --workdir=runs/discovery

Every job uses default settings, and the same command resumes.
"""

import argparse
from pathlib import Path

import numpy as np

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset


def latent_runs(options, job, **data):
    data |= {"data_dir": options.data_dir, "data_seed": options.data_seed}
    model = cibp_jax.train(**data, seeds=options.seeds, workdir=options.workdir / job)
    return model.metrics["methods"]["cibp_vae"]["latents"]["runs"]


def show_gate(runs, factor):
    columns = {"gate": [run["gates"][factor]["balanced_accuracy"] for run in runs]}
    for name in ("adds", "removes", "keeps_class", "keeps_class_of_reconstruction"):
        columns[name] = [run["flips"][factor][name] for run in runs]
    for name, values in columns.items():
        print(f"{factor} {name}: median {np.median(values):.3f}; by seed", *(f"{value:.3f}" for value in values))


def colour(options):
    show_gate(latent_runs(options, "colour", dataset="colored_mnist"), "colored")


def pacing(options):
    show_gate(latent_runs(options, "pacing", dataset="ptbxl", data_option="artefact=pacing"), "artefact")


def factors(options):
    for count in (1, 2, 4):
        data = {"dataset": options.digits, "data_option": f"factors={count}"}
        runs = latent_runs(options, f"{options.digits}_{count}_factors", **data)
        gates = [[run["gates"][f"factor_{k + 1}"] for k in range(count)] for run in runs]
        worst = min(gate["balanced_accuracy"] for run in gates for gate in run)
        distinct = min(len({gate["gate"] for gate in run}) for run in gates)
        in_use = [run["features"]["in_use"] for run in runs]
        print(f"{count} factors: {distinct} or more distinct gates, worst {worst:.3f}; features in use {in_use}")


def route(options):
    """Discover, then remove. The true artefact column only scores the result."""

    def beats(*data_option):
        where = {"data_dir": options.data_dir, "data_seed": options.data_seed}
        data = DataOptions(dataset="ptbxl", data_option=("artefact=pacing", *data_option), **where)
        dataset = load_dataset(data)
        return dataset, dataset.table[["abnormal", "patient_id"]].assign(split=dataset.split)

    def train(job, dataset, table, seeds=options.seeds, **more):
        roles = {"label": "abnormal", "group": "patient_id", "split": "split", "report": False}
        where = {"workdir": options.workdir / "route" / job, "seeds": seeds}
        return cibp_jax.train(table=table, inputs=dataset.inputs, **roles, **where, **more)

    tied, table = beats("agreement=0.9")
    found = train("discover", tied, table, seeds=1).switches(table, tied.inputs)
    # The first switch is the largest two-valued factor. A user would name it from its pictures in the report.
    models = {
        "plain": train("plain", tied, table, method="plain"),
        "discover, then remove": train("remove", tied, found, confounders="switch_0"),
        "oracle": train("oracle", *beats(), method="plain"),
    }
    test = tied.split == "test"
    artefact = next(variable.values for variable in tied.known if variable.name == "artefact")
    print(f"switch_0 equals the artefact in {(found['switch_0'] == artefact)[test].mean():.4f} of test beats")
    label, cell = tied.label.values[test], (2 * tied.label.values + artefact)[test]
    means = {}
    for name, model in models.items():
        (trained,) = model.trained.values()
        right = [trained.predict(run, tied.inputs[test])["prediction"] == label for run in trained.chosen]
        cells = np.array([[each[cell == k].mean() for k in range(4)] for each in right])
        means[name] = cells.mean()
        print(f"{name}: mean cell {cells.mean():.3f}, worst {cells.min(1).mean():.3f}; by seed", cells.mean(1).round(3))
    plain, ours, oracle = means.values()
    print(f"share of the gap recovered: {(ours - plain) / (oracle - plain):.2f}")


def main():
    parts = {part.__name__: part for part in (colour, pacing, factors, route)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data_dir")
    parser.add_argument("--data_seed", type=int, default=0)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--digits", default="colored_mnist", help="The set that `factors` plants its factors in.")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
