"""Removal with no adversary and nothing to tune. It predicts without the confounders.

1. The confounders' patterns are erased from the inputs, and a gain that follows them is shuffled between rows.
2. In training, the logits are given what the confounders say of the label, so the network gains nothing by learning
   it (logit adjustment; Menon et al., 2021). A continuous label gets balancing weights instead.
3. A penalty pushes the scores and features towards independence of the confounders, given the label.
4. Dependence that still shows on held-out rows is erased from the features.

λ scales step 3, and up to λ = 1 also step 2. It is swept, and chosen with the stopping point by `balance.Criterion`.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core.batch_axis import batch_mean, whole_batch
from cibp_jax.methods.parts import input_eraser
from cibp_jax.methods.parts.balance import Tie, balanced_weights, held_out_criterion, training_tie
from cibp_jax.methods.parts.erased import FIT_ROWS, Erased, with_gaps
from cibp_jax.methods.parts.penalty import dependence
from cibp_jax.methods.parts.supervised import require_confounders, task_losses, with_supervised_defaults
from cibp_jax.protocol import Batch, Held, Method, Prepared, Problem, State, Step, Tree
from cibp_jax.statistics.erasure_search import Search

STRENGTHS = (0.0, 1.0, 3.0)


class Deconfound(Erased):
    def prepare(self, held: Held) -> Prepared:
        if "inputs" not in held.memo:
            held.memo["inputs"] = input_eraser.fit(held.train if self.settings.erase else None, self.problem)
        tie = training_tie(held, self.problem)
        # Kish's effective share of the rows. The task loss shrinks with it once the tie is given away.
        share = 1 / np.mean(balanced_weights(held.train, self.problem, tie) ** 2)
        inputs, gains = held.memo["inputs"]
        return Prepared(context={"tie": tie._asdict(), "share": np.float32(share), "inputs": inputs, "gains": gains})

    def init(self, key: Array, context: Tree = None) -> State:
        model, optimizer = super().init(key)
        return State({**model, "inputs": context["inputs"]}, optimizer)

    def features(self, model: Tree, batch: Batch, step: Step | None = None) -> tuple[Array, Tree]:
        return super().features(model, batch._replace(x=input_eraser.apply(model["inputs"], batch.x)), step)

    def loss(self, params: Tree, model: Tree, batches: Mapping[str, Batch], step: Step) -> tuple[Array, Tree]:
        model, batch, strength = {**model, "params": params}, batches["task"], step.tuning["lam"]
        batch = input_eraser.with_other_gains(step.context["gains"], batch, step.axis_name)
        features, stats = self.features(model, batch, step)
        scores = self.scores(model, features)
        task = self._adjusted_loss(scores, batch, step, jnp.minimum(strength, 1))
        whole = whole_batch((scores, features, batch._replace(x=None)), step.axis_name)
        terms = dependence(*whole, self.problem)
        loss = task + strength * step.context["share"] * sum(terms.values())
        return loss, (stats, {"loss": loss, "task": task, **terms})

    def finalize(self, model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        """Fitted on held-out rows, since a network that knows its training rows by heart hides the dependence there."""
        if not self.settings.erase:
            return model
        rows, criterion = held_out_criterion(held, self.problem)
        judged = rows.map(self.judge, model)
        scores, search = (Search(judged[name], with_gaps(rows), rows.y, rows.groups) for name in ("scores", "features"))
        if not len(scores.shifts()) or not len(patterns := search.shifts()):
            return model
        train = held.train.sample(FIT_ROWS)
        erased = self.with_eraser(model, search.eraser(patterns))
        weights = balanced_weights(train, self.problem, training_tie(held, self.problem))
        candidates = model, erased, self.refitted(erased, train, weights)
        return min(candidates, key=lambda each: criterion(rows.map(self.judge, each)["scores"])["criterion"])

    def _adjusted_loss(self, scores: Array, batch: Batch, step: Step, share: Array) -> Array:
        tie = Tie(**step.context["tie"])
        if self.problem.classes:
            return task_losses(scores + share * tie.log_ratios(batch.c, batch.c_known, self.problem), batch.y).mean()
        weights = tie.weights(batch.y, batch.c, batch.c_known, self.problem) ** share
        return jnp.mean(weights * task_losses(scores, batch.y)) / batch_mean(weights, step.axis_name)


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "deconfound")
    network = Deconfound(with_supervised_defaults(settings, problem).with_defaults(lam=1.0, erase=True), problem)
    return network.method(prepare=network.prepare, finalize=network.finalize, sweep={"lam": STRENGTHS})
