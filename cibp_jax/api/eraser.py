"""The eraser alone, as a scikit-learn transformer for any embeddings."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cibp_jax.config.data import ColumnOptions
from cibp_jax.data.columns import MAX_LEVELS, read_categories, read_variable
from cibp_jax.data.identity import by_index
from cibp_jax.data.naming import name_rows
from cibp_jax.data.table import find_column, read_table
from cibp_jax.errors import UserError
from cibp_jax.statistics.codes import act_as_codes
from cibp_jax.statistics.erasure import Eraser, leace_directions, standardize
from cibp_jax.statistics.erasure_search import Search

_LABEL = "y"
_ROWS_PER_CLASS = 5  # With as many, holding each whole number fixed costs little, even if it is an amount.


class ConfounderEraser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Makes features uncorrelated with confounders among rows of the same label, changing them as little as it can.

    `transform` needs neither the label nor the confounders. If a network made the features, fit on rows that it was
    not trained on. In a pipeline, pass `confoundereraser__confounders=` to `fit`, or use metadata routing.

    Args:
        shrink: Erase only the part of the confounders' effect that stands clear of sampling noise, as `deconfound`
            does. It suits wide features or few rows, but correlations are then not exactly 0 on the fitted rows.
        categorical, continuous: Columns to read as codes, or as amounts. By default, text and whole numbers with at
            most ten values are codes, and so are more whole numbers if the features jump from one to the next. The
            label's name is "y", and an array's columns are "0", "1" and so on.
        max_directions: Erase at most this many directions, the strongest. Without it, confounders that show in
            nearly every direction of the features are refused, since erasing them would leave nothing.
        missing: Codes that mean missing in a confounder, such as -9999. "none" says that every value is real.

    Attributes:
        mean_, readouts_, patterns_: The map is x − (x − mean_) @ readouts_ @ patterns_.
        categorical_: The names of the confounders that were read as codes.

    >>> x = [[0.0, 5], [0, 7], [3, 5], [3, 7]]
    >>> ConfounderEraser().fit_transform(x, [0, 0, 1, 1], confounders=["a", "b", "a", "b"]).round(6).tolist()
    [[0.0, 6.0], [0.0, 6.0], [3.0, 6.0], [3.0, 6.0]]
    """

    def __init__(
        self,
        shrink: bool = False,
        categorical: Sequence[str] = (),
        continuous: Sequence[str] = (),
        max_directions: int | None = None,
        missing: Sequence[str | float] = (),
    ) -> None:
        self.shrink = shrink
        self.categorical = categorical
        self.continuous = continuous
        self.max_directions = max_directions
        self.missing = missing

    def fit(self, X: Any, y: Any = None, confounders: Any = None, groups: Any = None) -> Self:
        """Finds the directions to erase. Pandas objects are matched by their index, and anything else by position.

        Args:
            X: (rows, features), each feature in any units.
            y: Classes or amounts. With None this is LEACE as published, which also erases the part of a label that
                goes with a confounder.
            confounders: A column or a table, which may have gaps.
            groups: Such as patients. They keep repeated rows from passing for evidence.
        """
        x, mean, scale = standardize(validate_data(self, X, dtype=np.float64, ensure_min_samples=2))
        if confounders is None:
            raise UserError("ConfounderEraser.fit needs confounders=, the column or columns to erase.")
        if self.max_directions is not None and not (
            isinstance(self.max_directions, Integral) and self.max_directions > 0
        ):
            raise UserError(f"max_directions must be a whole number above 0, not {self.max_directions!r}.")
        tables = _matched(X, len(x), y=y, confounders=confounders, groups=groups)
        table, members = tables["confounders"], np.arange(len(x))
        names = list(table.columns)
        if y is not None:
            if _LABEL in names or tables["y"].shape[1] != 1:
                raise UserError('y must be one column, and no confounder may be named "y".')
            table[_LABEL] = tables["y"].iloc[:, 0]
        if groups is not None:
            members = _complete(read_categories(tables["groups"].iloc[:, 0])[0], "groups").astype(int)

        options = ColumnOptions(categorical=self.categorical, continuous=self.continuous, missing=self.missing)  # type: ignore[arg-type]
        labels = np.zeros(len(x), int) if y is None else _labels(table, options, x, members)
        columns, self.categorical_ = [], []
        for name in names:
            variable = read_variable(table, name, options)
            values = variable.values[:, None]
            if variable.categorical or (
                _may_be_codes(table, name, variable.values, options)
                and act_as_codes(variable.values, x, labels, members)
            ):
                self.categorical_.append(name)
                values = np.where(np.isnan(values), np.nan, values == np.unique(values[~np.isnan(values)]))
            columns.append(values)
        eraser = self._eraser(x, np.hstack(columns), labels, members)
        self.mean_, self.readouts_, self.patterns_ = eraser.in_units(mean, scale)
        return self

    def _eraser(self, x: np.ndarray, c: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Eraser:
        if self.shrink:
            search = Search(x, c, labels, groups)
            directions = search.directions(search.shifts())
        else:
            directions = leace_directions(x, c, labels)
        if self.max_directions is None and len(directions.patterns) > directions.room:
            raise UserError(
                f"The confounders show in {len(directions.patterns)} directions of {x.shape[1]} features, so erasing "
                "them would leave next to nothing. Use more features, merge levels, or pass max_directions= to erase "
                'only the strongest. cibp_jax.train(method="deconfound") has no such limit.'
            )
        if min(self.max_directions or 0, len(directions.patterns)) >= x.shape[1]:
            raise UserError(f"max_directions={self.max_directions} would leave nothing of {x.shape[1]} features.")
        return directions.eraser(self.max_directions)

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return Eraser(self.mean_, self.readouts_, self.patterns_)(x).astype(x.dtype, copy=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _matched(features: Any, rows: int, **given: Any) -> dict[str, pd.DataFrame]:
    """Each of `given` as a table in the order of `features`. An array is taken to be in the order of the label."""
    indexed = (
        (name, each.index)
        for name, each in ({"X": features} | given).items()
        if isinstance(each, pd.DataFrame | pd.Series)
    )
    main, index = next(indexed, ("X", None))
    tables = {}
    for name, values in given.items():
        if values is None:
            continue
        plain = isinstance(values, pd.DataFrame | pd.Series | dict | list | pd.Categorical)
        frame = pd.DataFrame(values if plain else np.asarray(values)).infer_objects()
        parts = values.values() if isinstance(values, dict) else [values]
        if index is not None and any(isinstance(part, pd.DataFrame | pd.Series) for part in parts):
            frame = frame.iloc[by_index(index, frame.index, name, main=main)]
        if len(frame) != rows or frame.empty:
            raise UserError(f"X has {rows:,} rows, but {name} has {len(frame):,} rows and {frame.shape[1]} columns.")
        tables[name] = read_table(frame.reset_index(drop=True))
    return tables


def _is_among(table: pd.DataFrame, name: str, names: Sequence[str]) -> bool:
    return name in [find_column(table, other) for other in names]


def _may_be_codes(table: pd.DataFrame, name: str, values: np.ndarray, options: ColumnOptions) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    undeclared = not _is_among(table, name, options.continuous)
    return undeclared and bool(np.all(distinct % 1 == 0)) and len(distinct) <= MAX_LEVELS


def _labels(table: pd.DataFrame, options: ColumnOptions, x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Integer classes, however many, or float amounts."""
    column = table[_LABEL]
    as_amounts = _is_among(table, _LABEL, options.continuous)
    if not as_amounts and (column.dtype.kind not in "iuf" or _is_among(table, _LABEL, options.categorical)):
        return _complete(read_categories(column)[0], _LABEL).astype(int)
    label = read_variable(table, _LABEL, options)
    values = _complete(label.values, _LABEL)
    distinct, classes = np.unique(values, return_inverse=True)
    if label.categorical or (not as_amounts and len(distinct) <= len(values) / _ROWS_PER_CLASS):
        return classes
    jumps = _may_be_codes(table, _LABEL, values, options) and act_as_codes(values, x, np.zeros(len(x), int), groups)
    return classes if jumps else values


def _complete(values: np.ndarray, name: str) -> np.ndarray:
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise UserError(f"{name} is missing in {name_rows(missing)}.")
    return values
