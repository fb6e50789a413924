"""Metadata Normalization (Lu et al., 2021) after every layer of a network.

The label is in the regression, so that its share of the activations stays, but only the confounders' share is
subtracted: prediction never sees a label.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.backend import full_precision
from cibp_jax.nets.metadata_norm import MOMENTUM, after_each_layer, batch_slopes
from cibp_jax.protocol import Batch, Held, Prepared, Problem, Step, Tree
from cibp_jax.statistics.erasure import residuals
from cibp_jax.training.pieces import Network, Transform, blank_batch
from cibp_jax.training.propensity import confounder_means


def metadata_norm(problem: Problem, own_network: bool) -> Transform:
    """model["stats"] becomes {"network": the usual, "slopes": each layer's running mean, "centre": E[c]}.

    The layers of a user's `own_network` are unknown, so there the features are normalised.
    """

    def design(y: Array | np.ndarray) -> Array | np.ndarray:
        xp = y.__array_namespace__()
        if problem.classes:
            return (y[:, None] == xp.arange(problem.outputs)).astype(np.float32)
        return xp.stack([xp.ones_like(y), y], axis=1)

    def prepare(held: Held) -> Prepared:
        rows = held.train
        label = np.asarray(design(rows.y), np.float64)
        centre = confounder_means(rows)
        c = np.where(rows.c_known > 0, rows.c, centre)
        unexplained = residuals(c, label)
        precision = np.linalg.pinv(unexplained.T @ unexplained / len(rows), 1e-6, hermitian=True)
        context = {"centre": centre, "expected": np.linalg.pinv(label) @ c, "precision": precision}
        return Prepared(context=jax.tree.map(np.float32, context))

    def wrap(network: Network) -> Network:
        def init(key: Array, context: Tree) -> Tree:
            model = network.init(key, context)
            model["stats"] = {"network": model["stats"], "slopes": {}, "centre": context["centre"]}
            shapes = jax.eval_shape(features, model, blank_batch(problem), None)[1]
            model["stats"]["slopes"] = {name: jnp.zeros(each.shape) for name, each in shapes["slopes"].items()}
            return model

        def features(model: Tree, batch: Batch, step: Step | None) -> tuple[Array, Tree]:
            stats, running = model["stats"], {}
            deviations = (batch.c - stats["centre"]) * batch.c_known  # A missing value counts as the mean.

            @full_precision
            def normalise(name: str, activations: Array) -> Array:
                unfitted = jnp.zeros((deviations.shape[1], activations.shape[1]))
                slopes = running[name] = stats["slopes"].get(name, unfitted)
                if step is not None:
                    unexplained = deviations + stats["centre"] - design(batch.y) @ step.context["expected"]
                    own = batch_slopes(activations, unexplained, step.context["precision"], step.axis_name)
                    running[name] = MOMENTUM * slopes + (1 - MOMENTUM) * own
                    slopes += step.tuning["batch_share"] * (own - slopes)
                return activations - deviations @ slopes

            with after_each_layer(normalise):
                found, inner = network.features({**model, "stats": stats["network"]}, batch, step)
            if not running or own_network:
                found = normalise("features", found)
            return found, {**stats, "network": inner, "slopes": running}

        return dataclasses.replace(network, init=init, features=features)

    return Transform(wrap, prepare)
