"""The y-conditioned cohort: the rows in which dependence on the confounders is measured.

The label and the confounders go together, so features that are independent of the confounders over all rows would lose
the label too. Where the label is held fixed, only the confounders' own effect is left.
"""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError, unknown_name
from cibp_jax.protocol import Batch, Held, Prepared, Problem, Rows, Step, Tree
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.defaults import with_supervised_defaults
from cibp_jax.training.pieces import Network, Sampler

BANDS = 8  # A continuous label is held fixed within this many bands of equal count.
_CONFOUNDER_GROUPS = 4  # For resampling, a continuous confounder is cut into this many.
_FEWEST_ROWS = 4
_RAMP = 1 / 3  # The share of the steps over which a λ in the loss rises from 0.
_STEPS_PER_LAM = 200  # A stronger default λ comes with a lower learning rate.
COHORT_SETTINGS = ("lam", "cohort", "cohort_batch_size")


def with_cohort_defaults(settings: Settings, problem: Problem, method: str, lam: float = 1.0) -> Settings:
    """The defaults of `plain`, so that λ = 0 is `plain`, and those of the cohort."""
    require_confounders(problem, method)
    if settings.recipe == "default" and settings.lam != 0:
        # The game takes longer than the task, and the criterion may worsen while λ rises.
        steps = max(2 * with_supervised_defaults(settings, problem).total_steps, _STEPS_PER_LAM * math.floor(lam))
        settings = settings.with_defaults(max_steps=steps, patience=15)
    settings = settings.with_defaults(criterion="plain" if settings.lam == 0 else "balanced")
    settings = with_supervised_defaults(settings, problem)
    assert settings.batch_size is not None
    cohort = "each" if settings.recipe == "default" else problem.classes[0] if problem.classes else ":"
    rows = 192 if (settings.recipe, settings.network) == ("paper", "blob") else max(settings.batch_size, 32)
    return settings.with_defaults(lam=lam, cohort=cohort, cohort_batch_size=rows)


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Which training rows the "cohort" batch draws, and the strata within which it is compared."""

    kind: Literal["class", "each", "interval", "none"]
    name: str  # As the user wrote it.
    strata: int = 1
    index: int = 0  # Of the class.
    bounds: tuple[float, float] = (-math.inf, math.inf)  # Of the interval, in the label's units.

    @classmethod
    def parse(cls, name: str | None, problem: Problem) -> Cohort:
        assert name is not None, "Call with_cohort_defaults first."
        if problem.classes and name in problem.classes:
            return cls("class", name, index=problem.classes.index(name))
        if name == "none":
            return cls("none", name)
        if name == "each":
            return cls("each", name, len(problem.classes) if problem.classes else BANDS)
        if problem.classes:
            raise unknown_name("--cohort", name, [*problem.classes, "each", "none"])
        try:
            low, high = name.split(":")
            bounds = float(low or "-inf"), float(high or "inf")
        except ValueError:
            bounds = math.nan, math.nan
        if not bounds[0] < bounds[1]:
            raise UserError(
                f"For a continuous label, --cohort is each, none or low:high, such as 75:175, not {name!r}."
            )
        return cls("interval", name, bounds=bounds)

    def sampler(self, settings: Settings) -> Sampler:
        return Sampler("cohort", settings.cohort_batch_size, self.prepare)

    def prepare(self, held: Held) -> Prepared:
        """Each row's chance of being drawn, and the edges of the bands as the context."""
        chances = self.chances(held.train)
        if (count := np.count_nonzero(chances)) < _FEWEST_ROWS:
            raise UserError(
                f"--cohort={self.name} leaves {count} training rows with a recorded confounder; "
                f"at least {_FEWEST_ROWS} are needed."
            )
        return Prepared({"cohort": chances / chances.sum()}, {"bands": _edges(held.train.y, BANDS).astype(np.float32)})

    def chances(self, rows: Rows) -> np.ndarray:
        inside = rows.c_known.any(1)
        if self.kind == "class":
            inside &= rows.y == self.index
        if self.kind != "interval":
            return inside.astype(float)
        inside &= (rows.label.values >= self.bounds[0]) & (rows.label.values <= self.bounds[1])
        chances = np.zeros(len(rows))
        if (index := np.flatnonzero(inside)).size:
            chances[index] = matched_weights(rows.label.values[index], [c.take(index) for c in rows.confounders])
        return chances

    def stratify(self, y: Array, context: Tree) -> Array | None:
        """Each row's stratum, one-hot. None if the whole batch is one."""
        if self.kind != "each":
            return None
        index = y if jnp.issubdtype(y.dtype, jnp.integer) else (y[:, None] >= context["bands"]).sum(1)
        return jax.nn.one_hot(index, self.strata)


def cohort_features(network: Network, model: Tree, batch: Batch, step: Step) -> Array:
    # The running statistics of batch norm are left to the task batch, which is like the rows to be predicted.
    return network.features(model, batch, step._replace(key=jax.random.fold_in(step.key, 1)))[0]


def column_shares(problem: Problem) -> np.ndarray:
    """A weight for each confounder column, so that a confounder counts once however many levels it has."""
    widths = np.array([c.stop - c.start for c in problem.confounders])
    return np.repeat(1 / widths, widths).astype(np.float32)


def ramped_strength(settings: Settings, step: Step) -> Array:
    """λ. At full strength from the start, the gradient of a correlation can drown that of the task for good."""
    # In the paper recipe, a job cut short by --steps is the start of the whole one.
    whole = settings.max_steps if settings.recipe == "paper" else None
    return step.tuning["lam"] * jnp.minimum(1, (step.number + 1) / (_RAMP * (whole or settings.total_steps)))


def matched_weights(label: np.ndarray, confounders: list[Variable], rounds: int = 50) -> np.ndarray:
    """Row weights under which the groups of each confounder share one distribution of the continuous `label`.

    The label is cut into bands. Each band gets the mass that the group rarest in it can support, and each group the
    same share of every band. Several confounders are fitted in turn (iterative proportional fitting).
    """
    bands = np.digitize(label, _edges(label, BANDS))
    weights, tables = np.ones(len(label)), []
    for confounder in confounders:
        known = np.flatnonzero(~np.isnan(confounder.values))
        if known.size:
            values = confounder.values[known]
            cut = values if confounder.categorical else np.digitize(values, _edges(values, _CONFOUNDER_GROUPS))
            groups = np.unique(cut, return_inverse=True)[1]
            tables.append((known, bands[known], groups, np.bincount(groups) / len(groups)))
    for known, band, group, shares in tables * rounds:
        mass = np.zeros((BANDS, len(shares)))
        np.add.at(mass, (band, group), weights[known])
        support = mass / shares
        # A band that lacks a group cannot be matched. It is dropped, unless there are too many groups for any band.
        complete = (mass > 0).all(1).any()
        level = support.min(1) if complete else mass.sum(1)
        weights[known] *= level[band] / np.maximum(support[band, group], 1e-300)
        weights /= weights.max()
    return weights


def _edges(values: np.ndarray, count: int) -> np.ndarray:
    return np.quantile(values, np.arange(1, count) / count)
