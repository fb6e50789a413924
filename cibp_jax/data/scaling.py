"""From stored rows to the scaled batches that methods see. The scaling is fitted on training rows only."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Dataset, Variable
from cibp_jax.data.naming import name_some
from cibp_jax.errors import Caution, UserError
from cibp_jax.protocol import Batch, Confounder, Problem

_BLOCK_VALUES, _CACHED_VALUES = 2**22, 2**17
_FAR_DEVIATIONS = 10
_FAINT_SPREAD, _FEWEST_VALUES = 0.005, 30
_MAX_FIT_VALUES = 2**28  # Beyond this, evenly spaced rows give the same mean and spread.


class Stored(NamedTuple):
    """Rows as they are kept on a device or on disk: unscaled, and the inputs in their own compact type."""

    x: Any
    y: Any  # int32 class or float32 amount
    c: Any  # (rows, confounder columns) float32, NaN where missing

    def take(self, rows: Any) -> Stored:
        return Stored(self.x[rows], self.y[rows], self.c[rows])


class Scaling(NamedTuple):
    """One fold's shifts and scales: for each input channel, the label, and each confounder column."""

    x_shift: Any
    x_scale: Any
    y_shift: Any
    y_scale: Any
    c_shift: Any
    c_scale: Any

    def batch(self, stored: Stored) -> Batch:
        """Works on NumPy arrays and inside `jit`."""
        return Batch(self.inputs(stored.x), self.labels(stored.y), *self.confounders(stored.c))

    def inputs(self, x: Any) -> Any:
        """A missing feature becomes 0, which is its mean among the training rows."""
        # A scale of 0 marks a feature that never varied in training, so the model has learned nothing about it.
        gain = (self.x_scale > 0) / (self.x_scale + (self.x_scale == 0))
        scaled = ((x.reshape(-1, len(self.x_shift)).astype(np.float32) - self.x_shift) * gain).reshape(x.shape)
        xp = scaled.__array_namespace__()
        return xp.where(xp.isnan(scaled), 0, scaled) if x.ndim == 2 else scaled

    def raw_inputs(self, x: Any) -> Any:
        return (x.reshape(-1, len(self.x_shift)) * self.x_scale + self.x_shift).reshape(x.shape)

    def tiled(self, shape: tuple[int, ...]) -> Scaling:
        """The same map for examples of `shape`, but far faster: a loop over three channels cannot be vectorised."""
        repeats = shape[-2] if len(shape) > 1 else 1
        return self._replace(x_shift=np.tile(self.x_shift, repeats), x_scale=np.tile(self.x_scale, repeats))

    def labels(self, y: Any) -> Any:
        return y if np.issubdtype(y.dtype, np.integer) else (y - self.y_shift) / self.y_scale

    def confounders(self, c: Any) -> tuple[Any, Any]:
        xp = c.__array_namespace__()
        known = ~xp.isnan(c)
        return xp.where(known, (c - self.c_shift) / self.c_scale, 0), known.astype(np.float32)


def describe_problem(dataset: Dataset, train: np.ndarray) -> Problem:
    confounders, start = [], 0
    for variable in dataset.confounders:
        stop = start + (len(variable.levels) if variable.levels else 1)
        confounders.append(Confounder(variable.name, start, stop, variable.levels))
        start = stop
    classes, shares = dataset.label.levels, class_shares(dataset.label, train)
    return Problem(dataset.spec, classes, tuple(confounders), len(train), _is_picture(dataset, train), shares)


def class_shares(label: Variable, train: np.ndarray) -> tuple[float, ...] | None:
    """Each class's share of the rows `train`. None for an amount."""
    if not label.levels:
        return None
    counts = np.bincount(label.values[train].astype(int), minlength=len(label.levels))
    return tuple(np.where(counts > 0, counts / len(train), 1).tolist())  # A class never seen gets no lift.


def problem_of_fold(problem: Problem, dataset: Dataset, train: np.ndarray) -> Problem:
    """`problem`, deciding classes against the shares of one fold's training rows, and so against none that it tests."""
    return dataclasses.replace(problem, class_shares=problem.class_shares and class_shares(dataset.label, train))


def store(inputs: np.ndarray, label: Variable | None, confounders: Sequence[Variable], problem: Problem) -> Stored:
    """With no label or confounders, as when predicting, the label is 0 and the confounders are missing."""
    y = np.zeros(len(inputs)) if label is None else label.values
    c = np.full((len(inputs), problem.confounder_columns), np.nan, np.float32)
    for variable, columns in zip(confounders, problem.confounders, strict=False):
        known = ~np.isnan(variable.values)
        values = variable.values[known, None]
        c[known, columns.start : columns.stop] = values == np.arange(len(columns.levels)) if columns.levels else values
    return Stored(inputs, y.astype(np.int32 if problem.classes else np.float32), c)


def fit_scaling(stored: Stored, train: np.ndarray, problem: Problem) -> Scaling:
    channels = problem.spec.shape[-1]
    if problem.unit_range:
        x = np.zeros(channels), np.full(channels, 255 if stored.x.dtype == np.uint8 else 1)
    else:
        x = _channel_moments(stored.x, train)
        if features := sum(problem.spec.blocks):
            x[1][:features] += 0.01 * np.median(x[1][:features])  # A unit that is all but silent must not be blown up.
            x[0][features:], x[1][features:] = 0, 1  # Pretrained blocks read these as they are.
    y = (0, 1) if problem.classes else _moments(stored.y[train])
    c_shift, c_scale = np.zeros(problem.confounder_columns), np.ones(problem.confounder_columns)
    for confounder in problem.confounders:
        if confounder.levels is None:
            c_shift[confounder.start], c_scale[confounder.start] = _moments(stored.c[train, confounder.start])
    return Scaling(*(np.asarray(value, np.float32) for value in (*x, *y, c_shift, c_scale)))


def range_warnings(
    inputs: np.ndarray, scaling: Scaling, problem: Problem, extrapolate: bool = True, usual: np.ndarray | None = None
) -> list[str]:
    """Finds new rows that lie far outside the training rows, or barely vary, as after a change of units.

    Unless told to `extrapolate`, it refuses them where there are enough to tell that from a few odd rows.
    `usual` is (features, 2), the range of each feature in training.
    """
    sample = inputs[_spaced(np.arange(len(inputs)), _BLOCK_VALUES // inputs[0].size)].astype(np.float64)
    scaled = scaling.inputs(sample).reshape(len(sample), -1, sample.shape[-1])
    spread, distance = scaled.std((0, 1)), np.median(np.abs(scaled).mean(1), axis=0)
    faint = (spread < _FAINT_SPREAD) & (scaled[..., 0].size >= _FEWEST_VALUES)
    varies = np.ptp(scaled, axis=(0, 1)) > 0
    far = distance > (1 if problem.unit_range else _FAR_DEVIATIONS)
    if inputs.ndim == 2:  # One feature in smaller units huddles at what was 0.
        far |= faint & varies & (distance > 1) & ~np.isnan(sample).any(0)
        if usual is not None and len(sample) >= _FEWEST_VALUES:
            far |= _in_other_units(sample, scaling, usual)
    if faint.all():
        finding, clear = "the inputs vary far less than those seen in training", varies.any()
    elif far.any():
        names = problem.spec.channels
        which = f"values of {name_some(names[index] for index in np.flatnonzero(far))}" if names else "inputs"
        finding, clear = f"the {which} lie far outside those seen in training", len(inputs) >= 5 or far.mean() > 0.5
    else:
        return []
    if clear and not extrapolate:
        raise UserError(
            f"Cannot predict these rows: {finding}. Convert them to the units of training, or pass --extrapolate if "
            "they are right."
        )
    return [Caution(f"{finding}. Check their units and scale.")]


def _in_other_units(features: np.ndarray, scaling: Scaling, usual: np.ndarray) -> np.ndarray:
    """Which features have left their `usual` range, with mean and spread scaled alike or with both standardised.

    Another population shifts a feature, but seldom multiplies its mean and its spread by one factor.
    """
    given = pd.DataFrame(features)
    mean, spread = given.mean().to_numpy(), given.std().to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        factor, stretch = np.log(mean / scaling.x_shift), np.log(spread / scaling.x_scale)
        scaled = (np.abs(factor) > np.log(2)) & (np.abs(factor - stretch) < np.log(1.4))
    standardised = (np.abs(mean) < 0.01) & (np.abs(spread - 1) < 0.05)
    is_dense = np.abs(scaling.x_shift) > scaling.x_scale  # The range of a feature that is mostly 0 says little.
    return (scaled | standardised) & is_dense & ((mean < usual[:, 0]) | (mean > usual[:, 1]))


def _is_picture(dataset: Dataset, train: np.ndarray) -> bool:
    if len(dataset.spec.shape) < 3:
        return False
    if dataset.inputs.dtype == np.uint8:
        return True
    sample = dataset.inputs[_spaced(train, _BLOCK_VALUES // dataset.inputs[0].size)]
    return bool(sample.min() >= 0 and 0.5 < sample.max() <= 1)


def _spaced(rows: np.ndarray, limit: int) -> np.ndarray:
    return rows[:: -(-len(rows) // max(limit, 1))]


def _moments(values: np.ndarray) -> tuple[float, float]:
    values = values[~np.isnan(values)].astype(np.float64)
    return (values.mean(), values.std() or 1) if len(values) else (0, 1)


def _channel_moments(inputs: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, channels = inputs[0].size, inputs.shape[-1]
    rows = _spaced(train, max(_MAX_FIT_VALUES // size, 256))
    examples = inputs[rows[: 256 if inputs.ndim == 2 else 1]].reshape(-1, channels)[:256]
    origin = np.nan_to_num(np.fmax.reduce(examples).astype(np.float64))  # Keeps a large offset out of the squares.
    count, total, squares = np.zeros((3, channels))
    for block in np.array_split(rows, min(len(rows), 1 + len(rows) * size // _CACHED_VALUES)):
        values = inputs[block].reshape(-1, channels) - origin
        count += len(values)
        if inputs.ndim == 2:
            count -= (gaps := np.isnan(values)).sum(0)
            values[gaps] = 0
        total += values.sum(0)
        squares += np.einsum("ij,ij->j", values, values)
    count = np.maximum(count, 1)
    spread = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    return origin + total / count, np.where(spread > 0, spread, 0 if inputs.ndim == 2 else 1)
