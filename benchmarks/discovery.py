"""Measures cIBP-VAE's discovery, and its ablation: figures of docs/results/discovery.md.

    python benchmarks/discovery.py view scanner --data_dir=DIR --workdir=runs/discovery

Every job uses default settings, and the same command resumes. A known column only scores what was found.
"""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA, FastICA
from sklearn.mixture import GaussianMixture

import cibp_jax
from cibp_jax.api.backbone import JobBackbone
from cibp_jax.api.request import Request
from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds
from cibp_jax.evaluation.latents.gates import find_trigger
from cibp_jax.evaluation.latents.sample import sample_fold
from cibp_jax.evaluation.latents.study import Study
from cibp_jax.evaluation.latents.switches import rank_switches
from cibp_jax.evaluation.runs.latents import autoencoder_of
from cibp_jax.statistics.components import principal_components
from cibp_jax.statistics.factors import find_factors, rows_to_search

# For each set: its options, and the column and level to find.
SETS = {
    "view": ({"dataset": "nih_cxr"}, "view", "AP"),
    "scanner": ({"dataset": "ixi_fs"}, "site", "IOP"),
    "digits": ({"dataset": "colored_digits"}, "colored", "yes"),
    "colour": ({"dataset": "colored_mnist"}, "colored", "yes"),
    "pacing": ({"dataset": "ptbxl", "data_option": "artefact=pacing"}, "artefact", "yes"),
}
MODELS = {
    "cibp_vae": {"method": "cibp_vae"},
    "no_anchors": {"method": "cibp_vae", "anchor": 0},
    "cvae": {"method": "cvae"},
}
ARMS = ("pca_ica", "search", *MODELS)


def with_features(dataset):
    """`dataset` as a default job reads it."""
    backbone = JobBackbone.chosen(Request.of({}), dataset, np.arange(len(dataset)))
    return backbone.dataset(dataset) if backbone else dataset


def in_two(fitted, *others):
    """Each column cut in two by a mixture of two Gaussians: booleans for each of `others`."""
    mixtures = [GaussianMixture(2, random_state=0).fit(column[:, None]) for column in fitted.T]
    return [np.column_stack([m.predict(c[:, None]) for m, c in zip(mixtures, x.T, strict=True)]) > 0 for x in others]


def pca_ica(train, others, seed, counts=(4, 8, 16, 32)):
    """The baseline. It offers every axis of every count of components, which is more than a user could look at."""
    pca = PCA(min(max(counts), train.shape[1]), whiten=True, random_state=seed).fit(train)
    scores = [pca.transform(x) for x in (train, *others)]
    with warnings.catch_warnings(action="ignore"):
        turns = {count: FastICA(whiten=False, random_state=seed).fit(scores[0][:, :count]) for count in counts}
        return in_two(*(np.hstack([ica.transform(x[:, :count]) for count, ica in turns.items()]) for x in scores))


def ablation(name, options):
    """The best candidate on validation rows, scored on test rows, and its rank where the arm has one."""
    data, column, level = SETS[name]
    data = data | {"data_dir": options.data_dir, "data_seed": options.data_seed}
    dataset = with_features(load_dataset(DataOptions(**data)))
    (fold,) = make_folds(dataset, None, options.data_seed)
    truth = next(each for each in (*dataset.confounders, *dataset.known) if each.name == column)
    present, test = (truth.values == truth.levels.index(level)).astype(float), fold.tests["test"]
    train = np.sort(np.random.default_rng(0).permutation(fold.train)[: rows_to_search(dataset.inputs[0].size)])
    inputs = [np.asarray(dataset.inputs[rows], np.float32) for rows in (train, fold.val, test)]
    axes = tuple(range(inputs[0].ndim - 1))
    mean, spread = (0, 255) if dataset.inputs.dtype == np.uint8 else (inputs[0].mean(axes), inputs[0].std(axes) + 1e-9)
    fitted, *held_out = (((x - mean) / spread).reshape(len(x), -1) for x in inputs)

    def candidates(arm):
        """For each seed: booleans on validation and on test rows, and their columns in rank order."""
        if arm == "pca_ica":
            yield from ((*pca_ica(fitted, held_out, seed), None) for seed in range(options.seeds))
        elif arm == "search":
            y = dataset.label.values[train].astype(int if dataset.label.categorical else float)
            components = principal_components(fitted)
            for seed in range(options.seeds):
                found = find_factors(components, y, dataset.groups[train], axes=0, seed=seed)
                yield *(found.scores(x) > 0 for x in held_out), list(range(len(found.stability)))
        else:
            job = {"seeds": options.seeds, "workdir": options.workdir / name / arm, "report": False, "quiet": True}
            (trained,) = cibp_jax.train(**data, **MODELS[arm], **job).trained.values()
            sample = sample_fold(dataset, fold)
            for run in trained.chosen:
                codes = [trained.apply(run, x) for x in inputs]
                if arm == "cvae":
                    yield *in_two(*(each["confounder_code"] for each in codes)), None
                else:
                    ranked = rank_switches(Study(autoencoder_of(trained, run), sample, 8), {})
                    yield codes[1]["gates"], codes[2]["gates"], [switch.unit for switch in ranked]

    for arm in options.arms:
        said = []
        for on_val, on_test, ranked in candidates(arm):
            if not on_val.shape[1]:
                said.append("none")
                continue
            best = find_trigger(on_val, present[fold.val])
            rank = "" if ranked is None else f" (rank {ranked.index(best.unit) + 1})" if best.unit in ranked else " (–)"
            said.append(f"{best.accuracy(on_test, present[test]):.3f}{rank}")
        print(f"{name}, {arm}:", ", ".join(said), flush=True)


def latent_runs(options, job, **data):
    data |= {"data_dir": options.data_dir, "data_seed": options.data_seed}
    model = cibp_jax.train(**data, method="cibp_vae", seeds=options.seeds, workdir=options.workdir / job)
    print(*model.summary, sep="\n")
    return model.metrics["methods"]["cibp_vae"]["latents"]["runs"]


def show_gate(runs, factor):
    columns = {"gate": [run["gates"][factor]["balanced_accuracy"] for run in runs]}
    for name in ("adds", "removes", "keeps_class", "keeps_class_of_reconstruction"):
        columns[name] = [run["flips"][factor][name] for run in runs]
    for name, values in columns.items():
        print(f"{factor} {name}: median {np.median(values):.3f}; by seed", *(f"{value:.3f}" for value in values))


def colour_flips(options):
    show_gate(latent_runs(options, "colour/cibp_vae", dataset="colored_mnist"), "colored")


def pacing_flips(options):
    show_gate(latent_runs(options, "pacing/cibp_vae", dataset="ptbxl", data_option="artefact=pacing"), "artefact")


def factors(options):
    for count in (1, 2, 4):
        data = {"dataset": options.digits, "data_option": f"factors={count}"}
        runs = latent_runs(options, f"{options.digits}_{count}_factors", **data)
        gates = [[run["gates"][f"factor_{k + 1}"] for k in range(count)] for run in runs]
        worst = min(gate["balanced_accuracy"] for run in gates for gate in run)
        distinct = min(len({gate["gate"] for gate in run}) for run in gates)
        in_use = [run["features"]["in_use"] for run in runs]
        print(f"{count} factors: {distinct} or more distinct gates, worst {worst:.3f}; features in use {in_use}")


def main():
    parts = {name: functools.partial(ablation, name) for name in SETS}
    parts |= {part.__name__: part for part in (colour_flips, pacing_flips, factors)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--data_seed", type=int, default=0)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--digits", default="colored_mnist", help="The set that `factors` plants its factors in.")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
