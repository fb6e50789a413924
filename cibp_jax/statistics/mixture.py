"""Mixtures of two Gaussians with one covariance, fitted by EM with the label held fixed.

The model of a row z of class y is z = a[y] + b·f + noise, where the factor f is 1 with probability share[y]. A factor
that goes with the label is then told from it by the rows where the two disagree, and the label alone gains nothing.
Every function fits many mixtures at once: `on` is (rows, mixtures), the probability that f is 1.
"""

from typing import NamedTuple

import numpy as np

from cibp_jax.statistics.erasure import given_label

_FOLDS = 8
# Nats for each component, and in all. The best of many fits to Gaussian noise gains about 1.2 for each component.
_COMPONENT_COST, _SEARCH_COST = 1.5, 8.0
_LEAST_NOISE = 1e-3  # Of a score's variance.


class Mixtures(NamedTuple):
    """Each field but `on` has one value for each mixture."""

    on: np.ndarray  # (rows, mixtures)
    components: np.ndarray  # How many leading components it was fitted in.
    evidence: np.ndarray  # The log-likelihood over one Gaussian, in nats, less what noise would gain.
    valley: np.ndarray  # Rows midway between the levels, for each row at the rarer level. Under 1 is a dip.
    class_shift: np.ndarray  # The most that a class moves both levels, as a share of the gap between them.

    def take(self, kept: np.ndarray | list[int]) -> Mixtures:
        return Mixtures(*(field[..., kept] for field in self))

    @classmethod
    def joined(cls, parts: list[Mixtures]) -> Mixtures:
        return cls(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))


def fit_mixtures(z: np.ndarray, classes: np.ndarray, groups: np.ndarray, on: np.ndarray, steps: int) -> Mixtures:
    """EM from the guesses `on`.

    Each row is scored along a line fitted without its group. Otherwise a guess would confirm itself, more easily the
    more components there are, and one patient's many scans could pass for a factor.

    Args:
        z: (rows, components), roughly white.
        classes: (rows,) integers from 0, with none left out.
        groups: (rows,) integers.
    """
    whole, z = z, given_label(z, classes)
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    parts = [(rows, z[rows]) for fold in range(_FOLDS) if len(rows := np.flatnonzero(folds == fold))]
    gram = z.T @ z + 1e-3 * np.eye(z.shape[1])
    inverses = [np.linalg.inv(gram - part.T @ part).astype(np.float32) for _, part in parts]
    members = (classes == np.arange(classes.max() + 1)[:, None]).astype(np.float32)
    sizes, on = members.sum(1, keepdims=True), on.astype(np.float32)
    scores = np.empty_like(on)
    for _ in range(steps):
        counts = members @ on
        share = ((counts + on.mean(0)) / (sizes + 1)).clip(1e-4, 1 - 1e-4)
        centred = on - share[classes]
        products = [part.T @ centred[rows] for rows, part in parts]
        total = sum(products)
        for (rows, part), inverse, product in zip(parts, inverses, products, strict=True):
            scores[rows] = part @ (inverse @ (total - product))
        scores /= np.sqrt((scores**2).mean(0)) + 1e-20
        variance = (counts * (1 - 2 * share) + sizes * share**2).sum(0) / len(on)
        gap = np.maximum((scores * centred).mean(0), 0) / (variance + 1e-9)
        noise = np.maximum(1 - gap**2 * variance, _LEAST_NOISE)
        from_off = scores + (gap * share)[classes]
        logits = np.log(share / (1 - share))[classes] + gap / noise * (from_off - gap / 2)
        on = 0.5 + 0.5 * np.tanh(logits / 2)
    off = np.log1p(-share)[classes] - (from_off**2 / noise + np.log(noise)) / 2
    gain = (off + np.logaddexp(0, logits) + 0.5).mean(0) * len(z)
    line = np.linalg.solve(gram, total)
    shifts = members @ whole @ line / sizes / (np.linalg.norm(z @ line, axis=0) / len(z) ** 0.5 + 1e-20) - gap * share
    shifts = np.abs(shifts - sizes.T @ shifts / len(z)) - 2 / np.sqrt(sizes)
    return Mixtures(
        on,
        np.full(on.shape[1], z.shape[1]),
        gain - _COMPONENT_COST * z.shape[1] - _SEARCH_COST,
        _valley(from_off / (gap + 1e-9)),
        shifts.max(0) / (gap + 1e-9),
    )


def _valley(positions: np.ndarray) -> np.ndarray:
    """`positions` have the levels at 0 and 1."""
    off, between, on = ((np.abs(positions - place) < 1 / 6).sum(0) for place in (0, 0.5, 1))
    return (between + 1) / np.maximum(np.minimum(off, on), 1)


def read_without_label(z: np.ndarray, classes: np.ndarray, on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(components, mixtures) weights and (mixtures,) offsets for which `z @ weights + offsets` is each logit.

    This is the linear discriminant for rows in which the factor is independent of the label. The one for the rows as
    they are would read the label too, and so err just where the two disagree.
    """
    z, on = z.astype(np.float64), on.astype(np.float64)
    within, centred = given_label(on, classes), z - z.mean(0)
    patterns = within.T @ z / np.maximum((within**2).sum(0), 1e-9)[:, None]
    # The covariance of z − on·pattern, for each mixture.
    crossed = (on.T @ centred / len(z) - on.var(0)[:, None] * patterns / 2)[:, :, None] * patterns[:, None]
    covariance = centred.T @ centred / len(z) + 1e-4 * np.eye(z.shape[1]) - crossed - crossed.mT
    weights = np.linalg.solve(covariance, patterns[:, :, None])[:, :, 0]
    middles = z.mean(0) + (0.5 - on.mean(0))[:, None] * patterns
    return weights.T, -(middles * weights).sum(1)
