"""What a trained model looks at, and what its features hold."""

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.engine.plan import Run
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.dependence import mutual_information_within
from cibp_jax.evaluation.importance import Importance, mean_slopes, rank_features
from cibp_jax.evaluation.metrics import FeatureContent
from cibp_jax.evaluation.probes import confounder_probe
from cibp_jax.evaluation.runs.predictions import BLOCK_BYTES, confounders_of, held_out
from cibp_jax.evaluation.strata import pool_rare, sample_rows
from cibp_jax.evaluation.views import saliency_map, tsne, weighted_by_variation

_TSNE_ROWS = 400
_GRADIENT_ROWS = 256
_INFORMATION_COMPONENTS = 4


def feature_names(dataset: Dataset) -> list[str] | None:
    """None unless the inputs are a table of features."""
    if dataset.inputs.ndim != 2 or dataset.spec.source == "backbone":
        return None
    return list(dataset.spec.channels) or [f"column {index}" for index in range(dataset.inputs.shape[1])]


def importance(trained: Trained, dataset: Dataset, folds: list[Fold]) -> list[Importance] | None:
    """Of the chosen runs, each on its own held-out rows. With several folds, each fold's seeds count as one."""
    if (names := feature_names(dataset)) is None:
        return None
    by_model: dict[int, list[np.ndarray]] = {}
    for run in trained.chosen:
        rows = _gradient_rows(dataset, folds, run)
        given = run, dataset.inputs[rows], confounders_of(dataset, rows)
        slopes = mean_slopes(trained.input_gradients(*given), trained.apply(*given).get("probabilities"))
        unit = 1 if dataset.label.categorical else trained.scaling(run).y_scale
        varied = trained.scaling(run).x_scale > 0  # The model never sees a feature that was constant in training.
        by_model.setdefault(run.fold if len(folds) > 1 else run.seed, []).append(slopes * unit * varied)
    return rank_features(np.array([np.mean(own, 0) for own in by_model.values()]), names, dataset.label.levels)


def saliency(trained: Trained, dataset: Dataset, folds: list[Fold]) -> Arrays:
    """Of the best run, on held-out rows of its own fold."""
    rows = _gradient_rows(dataset, folds, trained.best)
    inputs = dataset.inputs[rows]
    shares = saliency_map(trained.input_gradients(trained.best, inputs, confounders_of(dataset, rows)))
    arrays = {"saliency": shares, "weighted_saliency": weighted_by_variation(shares, inputs)}
    return {name: array.astype(np.float32) for name, array in (arrays | {"mean_input": inputs.mean(0, float)}).items()}


def feature_content(features: np.ndarray, dataset: Dataset, rows: np.ndarray) -> dict[str, FeatureContent]:
    """What one run's `features` of `rows` hold about each confounder."""
    label, leading = dataset.label.take(rows), principal_components(features.astype(float), _INFORMATION_COMPONENTS)
    return {
        confounder.name: FeatureContent(
            confounder.levels,
            confounder_probe(features, pool_rare(confounder), label, dataset.groups[rows]),
            mutual_information_within(leading, confounder, label).mean,
        )
        for confounder in confounders_of(dataset, rows)
    }


def layout(features: np.ndarray, dataset: Dataset, rows: np.ndarray) -> Arrays:
    """A t-SNE of one run's `features` of `rows`, with the label and each confounder to colour it by."""
    drawn = sample_rows(len(rows), _TSNE_ROWS)
    arrays = {"tsne": tsne(features[drawn]), "tsne/label": dataset.label.values[rows[drawn]]}
    arrays |= {f"tsne/{index}": each.values for index, each in enumerate(confounders_of(dataset, rows[drawn]))}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _gradient_rows(dataset: Dataset, folds: list[Fold], run: Run) -> np.ndarray:
    rows = next(iter(held_out(folds[run.fold]).values()))
    return rows[sample_rows(len(rows), int(np.clip(BLOCK_BYTES // 16 // dataset.inputs[0].size, 16, _GRADIENT_ROWS)))]
