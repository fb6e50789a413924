"""Puts closed-form heads on fixed representations together into a `Method` that needs no training steps.

Each head on each representation is a candidate. All are cross-fitted over the training and validation rows together,
and stacked. A model holds, for each representation, its arrays, its scaling and its share of the stacked kernel.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Batch, Candidate, Held, Method, Outputs, Prepared, Problem, Rows, State, Tree
from cibp_jax.statistics.erasure import Eraser, fit_leace
from cibp_jax.statistics.harmonisation import Adjustment
from cibp_jax.statistics.mixing import Mixing, calibration, cross_fitted, fit_mixing
from cibp_jax.statistics.ridge import Ridge
from cibp_jax.training.adjustments import Adjuster
from cibp_jax.training.propensity import with_gaps
from cibp_jax.training.representations import Representation, representations
from cibp_jax.training.ridge_heads import Regressions, RidgeHead
from cibp_jax.training.selection import Selection, Standing

_COMPONENTS = 32  # The "features" of inputs that are not a table: the scores, and this many principal components.
_ERASER_ROWS = 8192


def closed_form(stack: Stack) -> Method:
    """The method that is `stack` alone. It reads no settings."""
    return Method(
        Settings(),
        batches={},
        init=lambda key, model: State(model, ()),
        step=lambda state, batches, step: (state, {}),
        apply=stack.apply,
        validate=lambda model, held, tuning: {"criterion": float(model["criterion"])},
        prepare=lambda held: Prepared(context=stack.fitted(held).model),
        needs_confounders=stack.adjuster is not None,
        candidates=stack.candidates,
        without_validation=lambda model, held: stack.of_training_rows(held),
    )


class Fitted(NamedTuple):
    model: Tree
    held_out: np.ndarray  # (training rows and then validation rows, outputs)


class _Candidate(NamedTuple):
    """One head on one representation."""

    key: str
    scores: Mixing  # Of the representation's scaled features.
    held_out: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """Some heads on each representation that suits the inputs."""

    problem: Problem
    heads: Sequence[RidgeHead]
    balanced: bool = True  # Whether to predict for a population in which the confounders say nothing of the label.
    curved: bool = True  # Whether a table is also read through a Gaussian kernel.
    adjuster: Adjuster | None = None  # Takes each row's own confounders out of its features first.
    erase_features: bool = False  # Whether the "features" that `encode` gives pass through LEACE. The scores never do.
    most_rows: int | None = None  # Of the training rows. None for all.

    @property
    def representations(self) -> dict[str, Representation]:
        return representations(self.problem, self.curved)

    @property
    def is_table(self) -> bool:
        return len(self.problem.spec.shape) == 1 and not self.problem.spec.blocks

    def apply(self, model: Tree, batch: Batch) -> Outputs:
        known, parts = self.representations, model["parts"]
        found = {key: _scaled(part, known[key].apply(part["arrays"], batch.x), batch.c) for key, part in parts.items()}
        scores = model["bias"] + sum(found[key] @ part["kernel"] for key, part in parts.items())
        features = found["inputs"] if self.is_table else sum(found[key] @ part["axes"] for key, part in parts.items())
        if "eraser" in model:
            features = Eraser(**model["eraser"])(features)
        return {"scores": scores, "features": features if self.is_table else jnp.hstack([scores, features])}

    def candidates(self, model: Tree) -> list[Candidate]:
        names = [f"{head.name} on {each.name}" for each in self.representations.values() for head in self.heads]
        return Standing(**model["standing"]).ranked(names)

    def fitted(self, held: Held) -> Fitted:
        """It draws nothing from the seed, so the runs of a fold share it."""
        return held.once("stack", lambda: self._fit(self._training_rows(held).joined(held.val)))

    def of_training_rows(self, held: Held) -> Tree:
        return held.once("stack of the training rows", lambda: self._fit(self._training_rows(held)).model)

    def _training_rows(self, held: Held) -> Rows:
        return held.train.sample(self.most_rows or len(held.train))

    def _fit(self, rows: Rows) -> Fitted:
        parts, features, candidates = {}, {}, []
        for key, representation in self.representations.items():
            parts[key], features[key], found = self._fit_heads(key, representation, rows)
            candidates += found
        selection = Selection.on(rows, self.problem, self.balanced)
        standing = selection.standing([each.held_out for each in candidates])
        weighted = list(zip(standing.weights, candidates, strict=True))
        held_out = np.sum([weight * each.held_out for weight, each in weighted], axis=0)
        final = Mixing(np.eye(1), np.zeros(1))
        if self.problem.classes:
            final = calibration(held_out, rows.y, selection.row_weights * selection.group_share)
        leader = "inputs" if self.is_table else candidates[standing.weights.argmax()].key
        for key, part in parts.items():
            part["kernel"] = sum(w * each.scores.matrix for w, each in weighted if each.key == key) @ final.matrix
            if not self.is_table:
                part["axes"] *= key == leader
        model = {
            "parts": parts,
            "bias": final(np.sum([weight * each.scores.bias for weight, each in weighted], axis=0)),
            "standing": standing._asdict(),
            "criterion": selection.criterion(final(held_out)),
        }
        if self.erase_features:
            some = slice(None, None, 1 + len(rows) // _ERASER_ROWS)
            eraser = fit_leace(features[leader][some], with_gaps(rows)[some], rows.y[some])
            model["eraser"] = eraser.padded(self.problem.confounder_columns)._asdict()
        return Fitted(jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), model), final(held_out))

    def _fit_heads(
        self, key: str, representation: Representation, rows: Rows
    ) -> tuple[Tree, np.ndarray, list[_Candidate]]:
        """The representation's part of the model, the rows' "features" if they came from it, and its candidates."""
        arrays = representation.draw(rows)
        x = representation.of(rows, arrays)
        part = {"arrays": arrays, **_standardise(x, representation.by_column)}
        centre = np.zeros(x.shape[1], np.float32)
        if self.adjuster:
            part["adjustment"] = self.adjuster(x, rows)._asdict()
            x = Adjustment(**part["adjustment"])(x, rows.c)
            x -= (centre := x.mean(0))
        fits, candidates = Regressions(Ridge(x, rows.groups), rows, self.problem), []
        c = fits.covariates if self.balanced else fits.label[:, :0]
        for head in self.heads:
            regressions = head.regressions(fits)
            scores = np.hstack([each.held_out for each in regressions])
            kernel = np.hstack([each.kernel for each in regressions])
            matrix, bias = fit_mixing(scores, rows.y, c, self.problem.outputs, head.firmness)
            held_out = cross_fitted(scores, rows.y, c, rows.groups, self.problem.outputs, head.firmness)
            candidates.append(_Candidate(key, Mixing(kernel @ matrix, bias - centre @ kernel @ matrix), held_out))
        if self.is_table:
            return part, x, candidates
        axes = fits.ridge.leading_axes(_COMPONENTS).astype(np.float32)
        axes = np.pad(axes, ((0, 0), (0, _COMPONENTS - axes.shape[1])))
        components = x @ axes
        spread = components[:, 0].std() or 1
        return {**part, "axes": axes / spread}, components / spread, candidates


def with_network(stack: Stack, network: Method) -> Method:
    """`network`, stacked with the closed-form heads by their scores on the validation rows, which trained neither."""

    def finalize(model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        model, heads = network.finalize(model, held, tuning), stack.fitted(held)
        selection = held.once("selection", lambda: Selection.on(held.val, stack.problem, stack.balanced))
        scores = held.val.map(network.apply, model)["scores"], heads.held_out[-len(held.val) :]
        return {**model, "stack": heads.model, "standing": selection.standing(scores)._asdict()}

    def apply(model: Tree, batch: Batch) -> Outputs:
        outputs = network.apply(model, batch)
        if "stack" not in model:  # As in training, and in workdirs of format 1.
            return outputs
        own, theirs = model["standing"]["weights"]
        return {**outputs, "scores": own * outputs["scores"] + theirs * stack.apply(model["stack"], batch)["scores"]}

    def candidates(model: Tree) -> list[Candidate]:
        if "stack" not in model:
            return []
        heads = f"closed-form heads, led by {stack.candidates(model['stack'])[0].name}"
        return Standing(**model["standing"]).ranked(["the trained network", heads])

    def without_validation(model: Tree, held: Held) -> Tree:
        return {**model, "stack": stack.of_training_rows(held)} if "stack" in model else model

    return dataclasses.replace(
        network,
        finalize=finalize,
        apply=apply,
        candidates=candidates,
        without_validation=without_validation,
        fits_on_validation=True,
    )


def _standardise(x: np.ndarray, by_column: bool) -> dict[str, np.ndarray]:
    """In place, since `x` can take gigabytes."""
    shift = x.mean(0, dtype=np.float64).astype(np.float32)
    x -= shift
    spread = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    # The floor keeps a column that hardly ever varies from ruling the rows in which it does.
    scale = np.maximum(spread, 0.05 * spread.mean()) if by_column else np.full_like(spread, spread.mean())
    scale[scale == 0] = 1
    x /= scale
    return {"shift": shift, "scale": scale}


def _scaled(part: Tree, features: Tree, c: Tree) -> Tree:
    features = (features - part["shift"]) / part["scale"]
    return Adjustment(**part["adjustment"])(features, c) if "adjustment" in part else features
