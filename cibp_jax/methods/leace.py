"""A plain network, then LEACE (Belrose et al., 2023) on its features and a refitted last layer.

The eraser is fitted within the label, which makes it a far stronger rival. `--cohort=none` gives the published form.
"""

from collections.abc import Mapping

import numpy as np

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.balance import validate_balanced
from cibp_jax.methods.parts.erased import FIT_ROWS, Erased, with_gaps
from cibp_jax.methods.parts.supervised import require_confounders, with_supervised_defaults
from cibp_jax.protocol import Held, Method, Problem, Tree
from cibp_jax.statistics.erasure import fit_leace


class Leace(Erased):
    def finalize(self, model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        rows = held.train.sample(FIT_ROWS)
        features = rows.map(self.judge, model)["features"]
        if not np.isfinite(features).all():
            return model
        eraser = fit_leace(features, with_gaps(rows), None if self.settings.cohort == "none" else rows.y)
        return self.refitted(self.with_eraser(model, eraser), rows, np.ones(len(rows)))

    def validate(self, model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        """Judges the model as it would be delivered."""
        return validate_balanced(self, self.finalize(model, held, tuning), held, tuning)


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "leace")
    network = Leace(with_supervised_defaults(settings, problem), problem)
    return network.method(finalize=network.finalize)
