"""The two distributions that distrax lacks. cIBP-VAE draws its sticks and gates through them.

Importing distrax is slow, so this module is imported only when a draw is traced.
"""

import distrax
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cibp_jax.core.divergences import kumaraswamy_beta_kl
from cibp_jax.core.sticks import kumaraswamy_log_moment, kumaraswamy_log_sample, log_complement, relaxed_gate


def _float_arrays(*parameters: ArrayLike) -> tuple[Array, ...]:
    return jnp.broadcast_arrays(*(jnp.asarray(value, jnp.result_type(value, float)) for value in parameters))


def _inside_unit_interval(value: Array) -> Array:
    """Draws can round to exactly 0 or 1, where a density may be infinite. This moves them just inside."""
    limits = jnp.finfo(value.dtype)
    return jnp.clip(value, limits.tiny, 1 - limits.epsneg)


def _on_support(value: Array, log_density: Array) -> Array:
    return jnp.where((value < 0) | (value > 1), -jnp.inf, log_density)


class Kumaraswamy(distrax.Distribution):
    """The density a·b·ν^(a−1)·(1 − ν^a)^(b−1) on (0, 1): like a Beta, with draws that are differentiable."""

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        super().__init__()
        self.a, self.b = _float_arrays(a, b)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.a.shape

    def _sample_n(self, key: Array, n: int) -> Array:
        return jnp.exp(self.log_sample(key, (n,)))

    def log_sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """log ν of shape (*sample_shape, *batch_shape). It stays exact where ν itself would round to 0 or 1."""
        uniform = jax.random.uniform(key, (*sample_shape, *self.batch_shape), self.a.dtype)
        return kumaraswamy_log_sample(uniform, self.a, self.b)

    def log_prob(self, value: ArrayLike) -> Array:
        (value,) = _float_arrays(value)
        log_nu = jnp.log(_inside_unit_interval(value))
        log_density = jnp.log(self.a * self.b) + (self.a - 1) * log_nu + (self.b - 1) * log_complement(self.a * log_nu)
        return _on_support(value, log_density)

    def log_cdf(self, value: ArrayLike) -> Array:
        return jnp.log(self.cdf(value))

    def cdf(self, value: ArrayLike) -> Array:
        (value,) = _float_arrays(value)
        inside = -jnp.expm1(self.b * log_complement(self.a * jnp.log(_inside_unit_interval(value))))
        return jnp.where(value <= 0, 0, jnp.where(value >= 1, 1, inside))

    def mean(self) -> Array:
        return jnp.exp(kumaraswamy_log_moment(1, self.a, self.b))

    def variance(self) -> Array:
        return jnp.exp(kumaraswamy_log_moment(2, self.a, self.b)) - self.mean() ** 2

    def median(self) -> Array:
        return jnp.exp(kumaraswamy_log_sample(0.5, self.a, self.b))

    def entropy(self) -> Array:
        return -kumaraswamy_beta_kl(self.a, self.b, 1.0, 1.0)  # Beta(1, 1) is uniform.

    def kl_divergence(self, other_dist: distrax.DistributionLike, **kwargs: object) -> Array:
        """KL(self ‖ other_dist), where that is a `distrax.Beta`."""
        if not isinstance(other_dist, distrax.Beta):
            raise NotImplementedError("The KL from a Kumaraswamy is implemented only to a distrax.Beta.")
        return kumaraswamy_beta_kl(self.a, self.b, other_dist.alpha, other_dist.beta)


class RelaxedBernoulli(distrax.Distribution):
    """sigmoid((logits + Logistic) / temperature): the binary Concrete, or Gumbel-sigmoid, distribution on (0, 1).

    Cold draws round to 0 or 1, which loses their density. `sample_and_log_prob` and `log_prob_of_logit` do not.
    """

    def __init__(self, logits: ArrayLike, temperature: ArrayLike) -> None:
        super().__init__()
        self.logits, self.temperature = _float_arrays(logits, temperature)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape

    def _sample_n(self, key: Array, n: int) -> Array:
        return self._sample_n_and_log_prob(key, n)[0]

    def _sample_n_and_log_prob(self, key: Array, n: int) -> tuple[Array, Array]:
        noise = jax.random.logistic(key, (n, *self.batch_shape), self.logits.dtype)
        log_density = self.log_prob_of_logit((self.logits + noise) / self.temperature)
        return self.from_noise(noise), log_density

    def from_noise(self, logistic_noise: ArrayLike, hard: bool = False) -> Array:
        """The draw that this standard logistic noise gives. With `hard` it is 0 or 1, with the relaxed gradient."""
        return relaxed_gate(self.logits, logistic_noise, self.temperature, hard)

    def log_prob_of_logit(self, logit: ArrayLike) -> Array:
        """The log density at sigmoid(logit)."""
        noise = self.temperature * logit - self.logits
        return jnp.log(self.temperature) + _logistic_log_density(noise) - _logistic_log_density(logit)

    def log_prob(self, value: ArrayLike) -> Array:
        (value,) = _float_arrays(value)
        return _on_support(value, self.log_prob_of_logit(jax.scipy.special.logit(_inside_unit_interval(value))))

    def log_cdf(self, value: ArrayLike) -> Array:
        logit = jax.scipy.special.logit(jnp.clip(value, 0.0, 1.0))
        return jax.nn.log_sigmoid(self.temperature * logit - self.logits)

    def median(self) -> Array:
        return self.from_noise(0.0)


def _logistic_log_density(value: ArrayLike) -> Array:
    """Also the log of the sigmoid's slope at `value`."""
    return jax.nn.log_sigmoid(value) + jax.nn.log_sigmoid(jnp.negative(value))
