"""What cIBP-VAE and c-VAE share: a task code y_t, a stochastic confounder code y_c, and a decoder of both."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from cibp_jax.config.settings import TRAINING_SETTINGS, Settings
from cibp_jax.core import elbo
from cibp_jax.core.batch_axis import across_devices
from cibp_jax.core.likelihoods import bernoulli_log_likelihood, gaussian_log_likelihood
from cibp_jax.core.minmax import descend
from cibp_jax.errors import UserError
from cibp_jax.nets.autoencoder import Decoder, Encoder
from cibp_jax.nets.features import feature_network, network_settings
from cibp_jax.protocol import Batch, Held, Method, Outputs, Prepared, Problem, State, Step, Tree
from cibp_jax.training.anchors import WEIGHT, Anchors, find_anchors
from cibp_jax.training.pieces import task_losses
from cibp_jax.training.vae_defaults import FEW_ROWS

_VALIDATION_ROWS = 2048
_BOUND_SAMPLES = 16
_WEIGHT_DECAY = 0.02
_CHROMA = 0.25
_SMOOTHING = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Vae:
    """A model is {"params", "stats", "tuning"}, where the last holds what its ELBO depends on, and any "anchors"."""

    settings: Settings  # From `with_vae_defaults`.
    problem: Problem
    gated: bool

    def __post_init__(self) -> None:
        if self.switches > self.units:
            raise UserError(f"--switches={self.switches} is more than --units={self.units}.")
        if self.settings.likelihood == "bernoulli" and not self.problem.unit_range:
            raise UserError("--likelihood=bernoulli needs pictures of bytes, or of values from 0 to 1. Use gaussian.")

    @property
    def paper(self) -> bool:
        return self.settings.recipe == "paper"

    @property
    def restrained(self) -> bool:
        return not self.paper and self.problem.train_rows < FEW_ROWS

    @property
    def units(self) -> int:
        return self.settings.units or 0

    @property
    def switches(self) -> int:
        return (self.settings.switches or 0) if self.gated else 0

    @functools.cached_property
    def encoder(self) -> Encoder:
        outputs = (3 if self.gated else 2) * self.units + self.problem.outputs
        dense_on_pictures = not self.paper and self.settings.network == "mlp" and self.problem.unit_range
        trunk = feature_network(self.settings, self.problem.spec)
        return Encoder(trunk, outputs, _CHROMA if dense_on_pictures else 1.0, jnp.dtype(self.settings.precision))

    @functools.cached_property
    def decoder(self) -> Decoder:
        shape = self.problem.spec.shape
        dense = self.settings.network == "mlp" or len(shape) not in (2, 3, 4)
        widths = (self.settings.widths or ())[::-1] if dense else None
        return Decoder(shape, widths, self.paper and len(shape) == 2, jnp.dtype(self.settings.precision))

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        if self.paper:
            return optax.scale_by_adam()
        kernels = functools.partial(jax.tree.map, lambda param: param.ndim > 1)
        return optax.chain(optax.scale_by_adam(b2=0.99), optax.add_decayed_weights(_WEIGHT_DECAY, kernels))

    def prepare(self, held: Held) -> Prepared:
        context = {"train_rows": np.float32(len(held.train))}
        if self.switches and self.settings.anchor:
            return Prepared(context={**context, "anchors": find_anchors(held, self.problem, self.switches)._asdict()})
        return Prepared(context=context)

    def init(self, key: Array, context: Tree) -> State:
        keys = jax.random.split(key)
        stats = {
            "encoder": dict(self.encoder.init(keys[0], jnp.zeros((2, *self.problem.spec.shape)))),
            "decoder": dict(self.decoder.init(keys[1], jnp.zeros((2, self.units + self.problem.outputs)))),
        }
        params = {name: variables.pop("params") for name, variables in stats.items()}
        if self.gated:  # q(ν) starts at the prior: its a and b are α and β times the exponentials of these.
            is_switch = jnp.arange(self.units) < self.switches
            even = -math.log(self.settings.alpha or 1) * is_switch  # But a switch at 1/2.
            params["sticks"] = {"log_a": even.astype(jnp.float32), "log_b": jnp.zeros(self.units)}
        model = {"params": params, "stats": stats, "tuning": self._remembered(self.settings.tuning(), context)}
        if "anchors" in context:
            model["anchors"] = context["anchors"]
        return State(model, self.optimizer.init(params))

    def encode(self, model: Tree, x: Array, step: Step | None = None) -> tuple[Array, Array, elbo.Posterior, Tree]:
        """The trunk's features, the task's scores, the posterior and the encoder's new "stats"."""
        (features, heads), stats = self._run("encoder", model, x, step)
        scores, heads = heads[:, : self.problem.outputs], heads[:, self.problem.outputs :]
        mean, log_variance, *offsets = jnp.split(heads, 3 if self.gated else 2, axis=1)
        posterior = elbo.Posterior(mean, jnp.minimum(log_variance, 10))
        if self.gated:
            sticks, tuning = model["params"]["sticks"], model["tuning"]
            a, b = tuning["alpha"] * jnp.exp(sticks["log_a"]), tuning["beta"] * jnp.exp(sticks["log_b"])
            if "anchors" in model:
                anchored = Anchors(**model["anchors"]).logits(x) * (tuning["anchor"] > 0)
                offsets[0] = offsets[0].at[:, : self.switches].add(anchored)
            posterior = posterior._replace(gate_offsets=offsets[0], a=a, b=b)
        return features, scores, posterior, stats

    def task_code(self, scores: Array, y: Array | None = None) -> Array:
        """What the decoder is told of the task.

        The paper passes the raw scores, a noiseless channel that confounders leak through. The default recipe
        passes the label in training, and its estimate otherwise.
        """
        if self.paper:
            return scores
        if self.problem.classes:
            return jax.nn.softmax(scores) if y is None else jax.nn.one_hot(y, self.problem.outputs)
        return scores if y is None else y[:, None]

    def log_likelihood(self, x: Array, decoded: Array) -> Array:
        x = x.reshape(len(x), -1)
        if self.settings.likelihood == "bernoulli":
            return bernoulli_log_likelihood(x, decoded).sum(1)
        return gaussian_log_likelihood(x, decoded, 0.0).sum(1)

    def row_losses(self, model: Tree, batch: Batch, key: Array, step: Step | None) -> tuple[Outputs, Any, Tree]:
        """Each row's "loss" and its terms; the sample; and the new "stats"."""
        tuning, axis_name = model["tuning"], step and step.axis_name
        _, scores, posterior, encoder_stats = self.encode(model, batch.x, step)
        hard = step is None or not self.paper
        sample = elbo.sample_code(
            key, posterior, temperature=tuning["temperature"], hard=hard, switches=self.switches, axis_name=axis_name
        )
        code = sample.code
        if step is not None and "anchors" in model:
            progress = jnp.where(step.tuning["anchor"] > 0, step.number / self.settings.total_steps, 1)
            code *= Anchors(**model["anchors"]).audible(self.units, progress)
        codes = jnp.concatenate([self.task_code(scores, batch.y), code], axis=1)
        decoded, decoder_stats = self._run("decoder", model, codes, step)
        terms = elbo.elbo_terms(
            self.log_likelihood(batch.x, decoded),
            posterior,
            sample,
            alpha=tuning["alpha"],
            beta=tuning["beta"],
            train_rows=tuning["train_rows"],
            switches=self.switches,
            gated_slab=not self.paper,
        )
        task = task_losses(scores, batch.y)
        if step is not None and self.restrained:
            task = self._restrained_task(model, scores, decoded, batch.y, step)
        loss = elbo.objective(terms, task, zeta=tuning["zeta"], kl_weight=tuning["kl_weight"])
        figures = {"loss": loss, "task": task, **terms._asdict()}
        if self.problem.classes:
            figures["accuracy"] = (scores.argmax(1) == batch.y).astype(jnp.float32)
        return figures, sample, {"encoder": encoder_stats, "decoder": decoder_stats}

    def loss(self, params: Tree, model: Tree, batches: Mapping[str, Batch], step: Step) -> tuple[Array, Tree]:
        """This device's loss, with the new "stats" and the terms to log."""
        model = {**model, "params": params, "tuning": self._remembered(step.tuning, step.context)}
        figures, sample, stats = self.row_losses(model, batches["task"], step.key, step)
        if "anchors" in model:
            figures["anchor"] = Anchors(**model["anchors"]).losses(batches["task"].x, sample.gate_logits)
            figures["loss"] += step.tuning["anchor"] * WEIGHT * step.tuning["kl_weight"] * figures["anchor"]
        figures = jax.tree.map(jnp.mean, figures)
        return figures["loss"], (stats, figures)

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        params, rate = state.model["params"], step.tuning["learning_rate"]
        if self.gated:  # `init` cannot know a swept α, so the first step puts the switches at 1/2 under it.
            shift = jnp.log((self.settings.alpha or 1) / step.tuning["alpha"]) * (step.number == 0)
            log_a = params["sticks"]["log_a"] + shift * (jnp.arange(self.units) < self.switches)
            params = {**params, "sticks": {**params["sticks"], "log_a": log_a}}
        grads, (stats, figures) = jax.grad(self.loss, has_aux=True)(params, state.model, batches, step)
        if not self.paper:
            total = self.settings.total_steps
            rate *= jnp.minimum(1, (step.number + 1) / 50) * optax.cosine_decay_schedule(1.0, total, 0.01)(step.number)
        params, optimizer = descend(self.optimizer, params, grads, state.optimizer, rate, step.axis_name)
        model = state.model | {"params": params, "stats": stats, "tuning": self._remembered(step.tuning, step.context)}
        return State(model, optimizer), across_devices(figures, step.axis_name)

    def apply(self, model: Tree, batch: Batch) -> Outputs:
        features, scores, posterior, _ = self.encode(model, batch.x)
        code = elbo.mode_code(posterior, self.switches)
        outputs: Outputs = {"scores": scores, "features": features, "task_code": self.task_code(scores)}
        outputs["confounder_code"] = code.code
        if self.gated:
            outputs |= {"gates": code.gates, "gate_logits": code.gate_logits, "slab": code.slab}
        if "anchors" in model:
            outputs["axes"] = Anchors(**model["anchors"]).read(batch.x)[1]
        return outputs

    def decode(self, model: Tree, task_code: Array, confounder_code: Array) -> Array:
        if self.problem.classes:  # As in training, where the default recipe's decoder sees only whole classes.
            task_code = self.task_code(task_code, task_code.argmax(1))
        decoded, _ = self._run("decoder", model, jnp.concatenate([task_code, confounder_code], axis=1), None)
        return self._mean(decoded)

    def evaluate(self, model: Tree, batch: Batch) -> Outputs:
        """`row_losses` with fixed noise, so that validations differ only by the model."""
        return self.row_losses(model, batch, jax.random.key(0), None)[0]

    def diagnose(self, model: Tree, batch: Batch) -> Outputs:
        _, scores, posterior, _ = self.encode(model, batch.x)
        task_code = self.task_code(scores, batch.y)

        def log_likelihood_of(code: Array) -> Array:
            decoded, _ = self._run("decoder", model, jnp.concatenate([task_code, code], axis=1), None)
            return self.log_likelihood(batch.x, decoded)

        evaluated = self.evaluate(model, batch)
        terms = elbo.ElboTerms(*(evaluated[name] for name in elbo.ElboTerms._fields))
        bound = elbo.importance_weighted_bound(
            jax.random.key(1), posterior, log_likelihood_of, samples=_BOUND_SAMPLES, switches=self.switches
        )
        return {**terms._asdict(), "elbo": terms.elbo, "importance_bound": bound}

    def validate(self, model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        """The criterion keeps the default ζ and KL weight in a sweep of them, or the smallest would always win."""
        evaluated = held.val.sample(_VALIDATION_ROWS).map(self.evaluate, model)
        figures = {name: float(values.mean()) for name, values in evaluated.items()}
        terms, fixed = elbo.ElboTerms(*(figures[name] for name in elbo.ElboTerms._fields)), self.settings.tuning()  # type: ignore[arg-type]
        score = elbo.objective(terms, figures["task"], zeta=fixed["zeta"], kl_weight=fixed["kl_weight"])  # type: ignore[arg-type]
        return {"criterion": float(score), **figures}

    def method(self) -> Method:
        _ = self.encoder  # Refuses an unfit network now, before anything is compiled.
        assert self.settings.batch_size is not None
        reads = {*TRAINING_SETTINGS, *network_settings(self.settings), "units", "likelihood", "zeta", "kl_weight"}
        reads |= {"switches", "alpha", "beta", "temperature", "anchor"} if self.gated else set()
        functions = self.init, self.step, self.apply, self.validate, self.prepare
        return Method(
            self.settings,
            {"task": self.settings.batch_size},
            *functions,
            reads=frozenset(reads),
            since_format=2 if self.switches and self.settings.anchor else 1,
            decode=self.decode,
            diagnose=self.diagnose,
        )

    def _mean(self, decoded: Array) -> Array:
        mean = jax.nn.sigmoid(decoded) if self.settings.likelihood == "bernoulli" else decoded
        return mean.reshape(-1, *self.problem.spec.shape)

    def _restrained_task(self, model: Tree, scores: Array, decoded: Array, y: Array, step: Step) -> Array:
        """Smoothed labels, on the inputs and on their reconstructions, so that no switch sways the prediction."""
        again = self.encode(model, jax.lax.stop_gradient(self._mean(decoded)), step)[1]
        losses = task_losses(scores, y) + task_losses(again, y)
        if not self.problem.classes:
            return losses
        return (1 - _SMOOTHING) * losses - _SMOOTHING * (jax.nn.log_softmax(scores) + jax.nn.log_softmax(again)).mean(1)

    def _run(self, name: str, model: Tree, x: Array, step: Step | None) -> tuple[Any, Tree]:
        module, stats = getattr(self, name), model["stats"][name]
        variables = {"params": model["params"][name], **stats}
        if step is None:
            return module.apply(variables, x), stats
        rngs = {"dropout": jax.random.fold_in(step.key, 1)}
        outputs, stats = module.apply(variables, x, True, step.axis_name, rngs=rngs, mutable=list(stats))
        return outputs, dict(stats)

    def _remembered(self, tuning: Mapping[str, ArrayLike], context: Tree) -> Tree:
        names = ("alpha", "beta", "zeta", "kl_weight", "temperature", *(["anchor"] if "anchors" in context else []))
        return {name: jnp.float32(tuning.get(name, 1)) for name in names} | {"train_rows": context["train_rows"]}
