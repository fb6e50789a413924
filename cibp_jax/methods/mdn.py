"""Metadata Normalization (Lu et al., 2021) after every layer. It needs each row's confounders to predict.

The label is in the regression, so that its share of the activations stays, but only the confounders' share is
subtracted: prediction never sees a label.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.averaged import Averaged
from cibp_jax.methods.parts.erased import with_gaps
from cibp_jax.methods.parts.supervised import require_confounders, with_supervised_defaults
from cibp_jax.nets.metadata_norm import MOMENTUM, after_each_layer, batch_slopes
from cibp_jax.protocol import Batch, Held, Method, Prepared, Problem, State, Step, Tree
from cibp_jax.statistics.erasure import residuals


class Mdn(Averaged):
    """Here model["stats"] is {"network": the usual, "slopes": each layer's running mean, "centre": E[c]}."""

    def prepare(self, held: Held) -> Prepared:
        rows, c = held.train, with_gaps(held.train)
        design = np.asarray(self._design(rows.y), np.float64)
        centre = rows.c.sum(0) / np.maximum(rows.c_known.sum(0), 1)
        expected = np.linalg.pinv(design) @ np.where(rows.c_known > 0, rows.c, centre)
        unexplained = residuals(np.where(np.isnan(c), centre, c), design)
        precision = np.linalg.pinv(unexplained.T @ unexplained / len(rows), 1e-6, hermitian=True)
        context = {"centre": centre, "expected": expected, "precision": precision}
        return Prepared(context=jax.tree.map(np.float32, context))

    def init(self, key: Array, context: Tree = None) -> State:
        model, optimizer = super().init(key)
        model["stats"] = {"network": model["stats"], "slopes": {}, "centre": context["centre"]}
        c = jnp.zeros((2, self.problem.confounder_columns))
        shapes = jax.eval_shape(self.features, model, Batch(jnp.zeros((2, *self.problem.spec.shape)), None, c, c))[1]
        model["stats"]["slopes"] = {name: jnp.zeros(each.shape) for name, each in shapes["slopes"].items()}
        return State(model, optimizer)

    def features(self, model: Tree, batch: Batch, step: Step | None = None) -> tuple[Array, Tree]:
        stats, running = model["stats"], {}
        deviations = (batch.c - stats["centre"]) * batch.c_known  # A missing value counts as the mean.

        def normalise(name: str, activations: Array) -> Array:
            slopes = running[name] = stats["slopes"].get(name, jnp.zeros((deviations.shape[1], activations.shape[1])))
            if step is not None:
                unexplained = deviations + stats["centre"] - self._design(batch.y) @ step.context["expected"]
                own = batch_slopes(activations, unexplained, step.context["precision"], step.axis_name)
                running[name] = MOMENTUM * slopes + (1 - MOMENTUM) * own
                slopes += step.tuning["batch_share"] * (own - slopes)
            return activations - deviations @ slopes

        with after_each_layer(normalise):
            features, network = super().features({**model, "stats": stats["network"]}, batch, step)
        if not running or not isinstance(self.settings.network, str):
            features = normalise("features", features)
        return features, {**stats, "network": network, "slopes": running}

    def _design(self, y: Array | np.ndarray) -> Array | np.ndarray:
        xp = y.__array_namespace__()
        if self.problem.classes:
            return (y[:, None] == xp.arange(self.problem.outputs)).astype(np.float32)
        return xp.stack([xp.ones_like(y), y], axis=1)


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "mdn")
    network = Mdn(with_supervised_defaults(settings, problem).with_defaults(batch_share=1.0), problem)
    return network.method(prepare=network.prepare, sweep={"batch_share": (1.0, 0.3, 0.1)}, needs_confounders=True)
