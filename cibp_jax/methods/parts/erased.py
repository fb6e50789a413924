"""A supervised network whose features pass through an eraser on their way to the head."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.methods.parts.averaged import Averaged
from cibp_jax.methods.parts.supervised import Supervised
from cibp_jax.nets.mlp import MLP
from cibp_jax.protocol import Batch, Outputs, Rows, Step, Tree
from cibp_jax.statistics.erasure import Eraser
from cibp_jax.statistics.linear_fit import fit_linear

FIT_ROWS = 4096
_HEAD_RIDGE = 0.01  # For each row, on features of unit mean variance.


def with_gaps(rows: Rows) -> np.ndarray:
    """The confounders' columns, NaN where missing."""
    return np.where(rows.c_known > 0, rows.c, np.nan).astype(np.float64)


class Erased(Averaged):
    """model["feature_eraser"] is the identity in training. A closed-form stage fits it, and then the last layer."""

    def init_model(self, key: Array) -> Tree:
        model = super().init_model(key)
        blank = Batch(jnp.zeros((2, *self.problem.spec.shape)), None, None, None)
        width = jax.eval_shape(lambda model: Supervised.features(self, model, blank), model)[0].shape[1]
        return {
            **model,
            "feature_eraser": Eraser.identity(width, min(width, self.problem.confounder_columns))._asdict(),
        }

    def features(self, model: Tree, batch: Batch, step: Step | None = None) -> tuple[Array, Tree]:
        features, stats = super().features(model, batch, step)
        return (Eraser(**model["feature_eraser"])(features) if step is None else features), stats

    def with_eraser(self, model: Tree, eraser: Eraser) -> Tree:
        return {**model, "feature_eraser": eraser.padded(len(model["feature_eraser"]["patterns"]))._asdict()}

    def refitted(self, model: Tree, rows: Rows, weights: np.ndarray) -> Tree:
        """`model` with the last layer that is best on `rows`."""
        hidden = rows.map(self._hidden, model)["hidden"].astype(np.float64)
        ridge = _HEAD_RIDGE * weights.sum() * hidden.var(0).mean() + 1e-9
        kernel, bias = fit_linear(hidden, rows.y, self.problem.outputs, weights, ridge)
        output = {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
        return {**model, "params": {**model["params"], "head": {**model["params"]["head"], "output": output}}}

    def _hidden(self, model: Tree, batch: Batch) -> Outputs:
        layers = MLP(self.settings.head_widths or (), nn.tanh)
        features, _ = self.features(model, batch)
        return {"hidden": layers.apply({"params": model["params"]["head"].get("hidden", {})}, features)}
