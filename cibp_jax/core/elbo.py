"""The posterior over the confounder code y_c = Z ⊙ A, and the bounds that train and score it (Eq. 2, 5 and 6).

Z holds the 0/1 *gates* and A the Gaussian *slab*. The first `switches` units have no slab (A ≡ 1), so all that they
can say is on or off. c-VAE has no gates, and so no switches: its code is the slab.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cibp_jax.core.batch_axis import own_rows
from cibp_jax.core.divergences import bernoulli_kl, gaussian_kl, kumaraswamy_beta_kl
from cibp_jax.core.likelihoods import bernoulli_log_likelihood, gaussian_log_likelihood
from cibp_jax.core.sticks import (
    kumaraswamy_log_moment,
    logit_from_log,
    stick_breaking,
)


class Posterior(NamedTuple):
    """q(ν) q(Z | ν, x) q(A | x) for a batch. The last three fields are None for c-VAE."""

    mean: Array  # (rows, K), of the slab
    log_variance: Array  # (rows, K)
    gate_offsets: Array | None = None  # (rows, K): d(x), added to the prior's logits
    a: Array | None = None  # (K,): q(ν_k) = Kumaraswamy(a_k, b_k)
    b: Array | None = None  # (K,)


class Sample(NamedTuple):
    """One code for each row, with its parts. Only `code` and `slab` are set for c-VAE."""

    code: Array  # (rows, K): gates * slab
    gates: Array | None  # (rows, K)
    slab: Array  # (rows, K)
    gate_logits: Array | None  # (rows, K): of q(z = 1 | ν, x)
    prior_logits: Array | None  # (K,): logit π


class ElboTerms(NamedTuple):
    """Each row's costs in nats, all of shape (rows,). Their sum is minus its ELBO."""

    reconstruction: Array  # −log p(x | y_c, y_t)
    kl_gates: Array
    kl_slab: Array
    kl_sticks: Array  # The row's share of the one global term.

    @property
    def elbo(self) -> Array:
        return -(self.reconstruction + self.kl_gates + self.kl_slab + self.kl_sticks)


def expected_prior_logits(a: Array, b: Array, switches: int = 0) -> Array:
    """logit E[π_k] under q(ν): the chance that gate k is open for a row not yet seen.

    `a` and `b` are (K,), as is the result.

    >>> jax.nn.sigmoid(expected_prior_logits(jnp.ones(2), jnp.ones(2))).round(3).tolist()
    [0.5, 0.25]
    """
    return _prior_logits(kumaraswamy_log_moment(1, a, b), switches)


def sample_code(
    key: Array,
    posterior: Posterior,
    *,
    temperature: ArrayLike,
    hard: bool,
    switches: int,
    axis_name: str | None = None,
) -> Sample:
    """A differentiable draw from the posterior, with one ν for the whole batch (Algorithm 1).

    Give every device the same `key`: the draw then does not depend on how the batch is split.

    Args:
        temperature: τ of the relaxed gates.
        hard: Whether gates are 0 or 1, with the relaxed gradient.
        switches: How many of the first units have no slab.
        axis_name: The batch axis, if the rows are split over devices.

    >>> posterior = Posterior(jnp.full((1, 2), 3.0), jnp.zeros((1, 2)), jnp.array([[50.0, -50]]), *jnp.ones((2, 2)))
    >>> sample_code(jax.random.key(0), posterior, temperature=0.5, hard=True, switches=0).gates.tolist()
    [[1.0, 0.0]]
    """
    from cibp_jax.core.distributions import Kumaraswamy, RelaxedBernoulli

    stick_key, gate_key, slab_key = jax.random.split(key, 3)
    shape = posterior.mean.shape
    noise = own_rows(partial(jax.random.normal, slab_key), shape, axis_name)
    slab = posterior.mean + jnp.exp(posterior.log_variance / 2) * noise
    if posterior.gate_offsets is None:
        return Sample(slab, None, slab, None, None)
    log_nu = Kumaraswamy(*_sticks(posterior)).log_sample(stick_key)
    prior_logits = _prior_logits(log_nu, switches)
    gate_logits = prior_logits + posterior.gate_offsets
    gate_noise = own_rows(partial(jax.random.logistic, gate_key), shape, axis_name)
    gates = RelaxedBernoulli(gate_logits, temperature).from_noise(gate_noise, hard)
    return _gated(gates, slab, gate_logits, prior_logits, switches)


def mode_code(posterior: Posterior, switches: int) -> Sample:
    """The code without noise: each gate at its likelier value under `expected_prior_logits`, the slab at its mean.

    >>> posterior = Posterior(jnp.full((1, 2), 3.0), jnp.zeros((1, 2)), jnp.array([[50.0, -50]]), *jnp.ones((2, 2)))
    >>> mode_code(posterior, switches=0).code.tolist()
    [[3.0, 0.0]]
    """
    if posterior.gate_offsets is None:
        return Sample(posterior.mean, None, posterior.mean, None, None)
    prior_logits = expected_prior_logits(*_sticks(posterior), switches)
    gate_logits = prior_logits + posterior.gate_offsets
    return _gated((gate_logits > 0).astype(gate_logits.dtype), posterior.mean, gate_logits, prior_logits, switches)


def elbo_terms(
    log_likelihood: Array,
    posterior: Posterior,
    sample: Sample,
    *,
    alpha: ArrayLike,
    beta: ArrayLike,
    train_rows: ArrayLike,
    switches: int,
    gated_slab: bool,
) -> ElboTerms:
    """The terms of Eq. 5 for each row, where `log_likelihood` is log p(x | sample.code, y_t) of shape (rows,).

    `gated_slab` weights each unit's KL(A_k) by q(z_k = 1). That is the exact KL for a posterior whose slab is the
    prior wherever the gate is closed. The sum estimates a true bound if the gates were drawn `hard`.

    Args:
        alpha, beta: Of the sticks' Beta prior.
        train_rows: N, among which the one global KL term is shared.
        switches: As in `sample_code`.

    >>> posterior = Posterior(jnp.full((1, 2), 3.0), jnp.zeros((1, 2)), jnp.array([[50.0, -50]]), *jnp.ones((2, 2)))
    >>> prior = dict(alpha=1.0, beta=1.0, train_rows=100, switches=0, gated_slab=True)
    >>> elbo_terms(jnp.zeros(1), posterior, mode_code(posterior, 0), **prior).kl_slab.tolist()  # Of the open gate.
    [4.5]
    """
    slab_kl = gaussian_kl(posterior.mean, posterior.log_variance)
    zeros = jnp.zeros_like(log_likelihood)
    if sample.gate_logits is None or sample.prior_logits is None:
        return ElboTerms(-log_likelihood, zeros, slab_kl.sum(-1), zeros)
    if gated_slab:
        slab_kl *= jax.nn.sigmoid(sample.gate_logits)
    return ElboTerms(
        reconstruction=-log_likelihood,
        kl_gates=bernoulli_kl(sample.gate_logits, sample.prior_logits).sum(-1),
        kl_slab=jnp.where(_has_slab(slab_kl, switches), slab_kl, 0).sum(-1),
        kl_sticks=zeros + kumaraswamy_beta_kl(*_sticks(posterior), alpha, beta).sum() / train_rows,
    )


def objective(terms: ElboTerms, task_loss: Array, *, zeta: ArrayLike, kl_weight: ArrayLike) -> Array:
    """Each row's loss to minimise. At `kl_weight` 1 it is −ELBO + ζ·task_loss: Eq. 6, with its sign corrected.

    >>> objective(ElboTerms(*jnp.ones((4, 1))), task_loss=jnp.ones(1), zeta=10, kl_weight=2).tolist()
    [17.0]
    """
    return terms.reconstruction + kl_weight * (terms.kl_gates + terms.kl_slab + terms.kl_sticks) + zeta * task_loss


def importance_weighted_bound(
    key: Array,
    posterior: Posterior,
    log_likelihood_of: Callable[[Array], Array],
    *,
    samples: int,
    switches: int,
) -> Array:
    """Each row's importance-weighted lower bound on log p(x | y_t), which it reaches as `samples` grows.

    `log_likelihood_of` maps codes (rows, K) to log p(x | code, y_t) of shape (rows,). Gates are drawn as true 0/1.
    The sticks are global, so for a new row q(ν) plays the part of their prior: each sample draws its own ν from it,
    and the target is the predictive ∫ q(ν) p(x | y_t, ν) dν. The samples are drawn in turn, in constant memory.

    With the prior as its posterior, and a likelihood that ignores the code, it is exact:

    >>> prior, flat = Posterior(*jnp.zeros((2, 1, 2))), lambda code: jnp.full(1, -3.0)
    >>> importance_weighted_bound(jax.random.key(0), prior, flat, samples=4, switches=0).round(4).tolist()
    [-3.0]
    """

    def log_weight(key: Array) -> Array:
        sample = sample_code(key, posterior, temperature=1.0, hard=True, switches=switches)
        log_ratio = gaussian_log_likelihood(sample.slab, 0.0, 0.0) - gaussian_log_likelihood(
            sample.slab, posterior.mean, posterior.log_variance
        )
        if sample.gates is not None and sample.gate_logits is not None and sample.prior_logits is not None:
            # The slab behind a closed gate cannot reach the decoder, so it integrates out exactly.
            log_ratio = jnp.where(_has_slab(log_ratio, switches) & (sample.gates > 0), log_ratio, 0)
            log_ratio += bernoulli_log_likelihood(sample.gates, sample.prior_logits)
            log_ratio -= bernoulli_log_likelihood(sample.gates, sample.gate_logits)
        return log_likelihood_of(sample.code) + log_ratio.sum(-1)

    def add_sample(log_total: Array, index: Array) -> tuple[Array, None]:
        return jnp.logaddexp(log_total, log_weight(jax.random.fold_in(key, index))), None

    # Made from the posterior, because under shard_map a carry may not start from a constant.
    nothing = jnp.full_like(posterior.mean[..., 0], -jnp.inf)
    return jax.lax.scan(add_sample, nothing, jnp.arange(samples))[0] - jnp.log(samples)


def _sticks(posterior: Posterior) -> tuple[Array, Array]:
    if posterior.a is None or posterior.b is None:
        raise ValueError("A posterior with gate offsets needs the sticks' a and b too.")
    return posterior.a, posterior.b


def _prior_logits(log_nu: Array, switches: int) -> Array:
    """Each switch has a stick to itself. In the chain, a rare switch would make every later unit rarer still."""
    chained = _has_slab(log_nu, switches)
    return logit_from_log(jnp.where(chained, stick_breaking(jnp.where(chained, log_nu, 0)), log_nu))


def _has_slab(units: Array, switches: int) -> Array:
    return jnp.arange(units.shape[-1]) >= switches


def _gated(gates: Array, slab: Array, gate_logits: Array, prior_logits: Array, switches: int) -> Sample:
    slab = jnp.where(_has_slab(slab, switches), slab, 1)
    return Sample(gates * slab, gates, slab, gate_logits, prior_logits)
