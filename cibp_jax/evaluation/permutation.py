"""The null distribution of studentised sums of products, by moving whole groups.

A product splits into the product of the group's means and a part within the group. A draw permutes the means among
exchangeable groups and flips the sign of the parts within groups, so it never treats rows of one group as independent.
Every draw is studentised, because groups of different sizes differ in variance and are not exchangeable as they stand.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cibp_jax.evaluation.conditioning import indicators, unit_spread
from cibp_jax.evaluation.strata import as_groups, rows_by_code

_MOST_FLIPS = 512
_MOST_SHUFFLED = 2000  # More groups are rotated.
_RING = 128
_WHEELS = 32
_BLOCK_NUMBERS = 2**21

type _Draws = Iterator[tuple[np.ndarray, np.ndarray]]  # Blocks of (draws, left, right) sums and their variances.


def squared_t(
    left: np.ndarray,
    right: np.ndarray,
    groups: np.ndarray,
    exchangeable: list[np.ndarray],
    permutations: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Blocks of (draws, left terms, right terms) squared t statistics. The very first draw is the data as observed.

    `left` and `right` are (rows, terms), `groups` numbers the rows from 0, and `exchangeable` divides those numbers.
    """
    if left.shape[1] < right.shape[1]:  # Permuting the narrower side moves less memory.
        yield from (block.swapaxes(1, 2) for block in squared_t(right, left, groups, exchangeable, permutations, rng))
        return
    sizes = np.bincount(groups)
    left, right = unit_spread(left), unit_spread(right)
    left_means, right_means = (indicators(groups).T @ side / sizes[:, None] for side in (left, right))
    within = _within_groups(left, left_means, right, right_means, groups)
    within_variance = np.square(within.products).sum(axis=0) + within.unseen_variance

    if len(sizes) <= _MOST_SHUFFLED:
        move, step = _shuffled, _BLOCK_NUMBERS // max(right_means.size, within_variance.size)
    else:
        move, step = _rotated, 4 * _BLOCK_NUMBERS // within_variance.size
    counts = np.diff([*range(0, permutations + 1, max(1, step)), permutations + 1]).tolist()
    moved = move(left_means, right_means, exchangeable, counts, rng)
    for block, count in enumerate(counts):
        observed = 0 if block else 1
        signs = rng.choice(np.array([-1, 1], np.float32), (count, len(within.products)))
        signs[:observed] = 1
        sums, variances = next(moved)
        if len(within.products):
            sums += np.tensordot(signs, within.products, 1)
            sums[observed:] += np.sqrt(within.unseen_variance) * rng.standard_normal(sums[observed:].shape)
        variances[:observed] += 2 * within.covariance
        yield np.square(sums) / (variances + within_variance + 1e-12)


def _shuffled(
    left: np.ndarray, right: np.ndarray, exchangeable: list[np.ndarray], counts: list[int], rng: np.random.Generator
) -> _Draws:
    """Each draw is any permutation within the exchangeable sets."""
    order = np.concatenate(exchangeable)
    ends = np.cumsum([len(members) for members in exchangeable])
    fixed, moving = left[order].astype(np.float32), right[order].T.astype(np.float32, order="C")
    fixed_squared = np.square(fixed)
    for block, count in enumerate(counts):
        shuffles = np.tile(np.arange(len(order)), (count, 1))
        for part in np.split(shuffles[0 if block else 1 :], ends[:-1], axis=1):
            rng.permuted(part, axis=1, out=part)
        moved = np.take(moving, shuffles, axis=1).reshape(-1, len(order))
        sums = (moved @ fixed).reshape(len(moving), count, -1).transpose(1, 2, 0)
        yield sums, (np.square(moved, out=moved) @ fixed_squared).reshape(len(moving), count, -1).transpose(1, 2, 0)


def _rotated(
    left: np.ndarray, right: np.ndarray, exchangeable: list[np.ndarray], counts: list[int], rng: np.random.Generator
) -> _Draws:
    """Each draw turns each of a few dozen wheels, which are stacks of rings of exchangeable groups, by a random step.

    These turns form a subgroup of the permutations, so the test is as exact as with all of them. One Fourier transform
    gives a wheel's sums at every step, so the time does not grow with groups × draws.
    """
    rings_in_wheel = max(1, len(left) // (_RING * _WHEELS))
    wheels = []
    for members in map(rng.permutation, exchangeable):
        whole, rest = np.split(members, [len(members) // _RING * _RING])
        rings = whole.reshape(_RING, -1)
        wheels += [*np.array_split(rings, max(1, rings.shape[1] // rings_in_wheel), axis=1), rest[:, None]]
    for block, count in enumerate(counts):
        sums, variances = np.zeros((2, count, left.shape[1], right.shape[1]))
        for wheel in (wheel for wheel in wheels if wheel.size):
            turns = rng.integers(len(wheel), size=count)
            turns[: 0 if block else 1] = 0
            fixed, moving = left[wheel], right[wheel]
            sums += _at_every_turn(fixed, moving)[turns]
            variances += _at_every_turn(fixed**2, moving**2).clip(0)[turns]
        yield sums, variances


def _at_every_turn(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """From two (places, rings, terms) arrays: at each turn k, Σ fixed[p] × moving[p + k] for each two terms."""
    spectra = np.fft.rfft(fixed, axis=0).conj().swapaxes(1, 2) @ np.fft.rfft(moving, axis=0)
    return np.fft.irfft(spectra, len(fixed), axis=0)


class _Within(NamedTuple):
    """The part of each (left term, right term) product that lies within groups.

    Sign flips assume symmetry, which rare errors at a rare site lack. The last two fields guard against that, and can
    only raise a p-value.
    """

    products: np.ndarray  # (flips, left, right). Where groups are many, several flip together.
    unseen_variance: np.ndarray  # How much more variance than the flips have, shuffling inside groups would give.
    covariance: np.ndarray  # With the product of the groups' means, where positive. The draws have none.


def _within_groups(
    left: np.ndarray, left_means: np.ndarray, right: np.ndarray, right_means: np.ndarray, groups: np.ndarray
) -> _Within:
    sizes = np.bincount(groups)
    shared = np.flatnonzero(sizes[groups] > 1)
    if not len(shared):
        nothing = np.zeros((left.shape[1], right.shape[1]), np.float32)
        return _Within(nothing[None][:0], nothing, nothing)
    groups = groups[shared]
    left, right = (left[shared] - left_means[groups]) / sizes[groups, None], right[shared] - right_means[groups]
    bundles = rows_by_code(as_groups(groups, len(groups)) % _MOST_FLIPS)
    products = np.stack([left[rows].T @ right[rows] for rows in bundles])
    members = indicators(groups, len(sizes)).T
    shuffled = (members @ left**2).T @ (members @ right**2 / np.maximum(sizes - 1, 1)[:, None])
    unseen = shuffled - np.square(products).sum(axis=0)
    covariance = (left * left_means[groups]).T @ (right * right_means[groups])
    return _Within(*(part.astype(np.float32) for part in (products, unseen.clip(0), covariance.clip(0))))
