"""The eraser alone, as a scikit-learn transformer for any embeddings."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cibp_jax.config.data import ColumnOptions
from cibp_jax.data.columns import read_variable
from cibp_jax.data.dataset import Variable
from cibp_jax.data.naming import name_rows
from cibp_jax.data.table import read_table
from cibp_jax.errors import UserError
from cibp_jax.statistics.erasure import Eraser, fit_leace
from cibp_jax.statistics.erasure_search import Search

_LABEL = "y"


class ConfounderEraser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Makes features uncorrelated with confounders among rows of the same label, changing them as little as it can.

    `transform` needs neither the label nor the confounders. If a network made the features, fit on rows that it was
    not trained on. In a pipeline, pass `confoundereraser__confounders=` to `fit`, or use metadata routing.

    Args:
        shrink: Erase only the part of the confounders' effect that stands clear of sampling noise, as `deconfound`
            does. It suits wide features or few rows, but correlations are then not exactly 0 on the fitted rows.
        categorical, continuous: Columns to read as codes, or as amounts. By default, text and whole numbers with at
            most ten values are codes. The label's name is "y", and an array's columns are "0", "1" and so on.

    Attributes:
        mean_, readouts_, patterns_: The map is x − (x − mean_) @ readouts_ @ patterns_.

    >>> x = [[0.0, 5], [0, 7], [3, 5], [3, 7]]
    >>> ConfounderEraser().fit_transform(x, [0, 0, 1, 1], confounders=["a", "b", "a", "b"]).round(6).tolist()
    [[0.0, 6.0], [0.0, 6.0], [3.0, 6.0], [3.0, 6.0]]
    """

    def __init__(self, shrink: bool = False, categorical: Sequence[str] = (), continuous: Sequence[str] = ()) -> None:
        self.shrink = shrink
        self.categorical = categorical
        self.continuous = continuous

    def fit(self, X: Any, y: Any = None, confounders: Any = None, groups: Any = None) -> Self:
        """`confounders` is a column or a table, and may have gaps. `groups`, such as patients, matter to `shrink`.

        With no `y` this is LEACE as published, which also erases the part of a label that goes with a confounder.
        """
        x = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        if confounders is None:
            raise UserError("ConfounderEraser.fit needs confounders=, the column or columns to erase.")
        table = _table(confounders, "confounders", len(x))
        options = ColumnOptions(categorical=self.categorical, continuous=self.continuous)  # type: ignore[arg-type]
        names = list(table.columns)
        if y is not None:
            if _LABEL in names or (label := _table(y, "y", len(x))).shape[1] != 1:
                raise UserError('y must be one column, and no confounder may be named "y".')
            table[_LABEL] = label.iloc[:, 0]
        c = np.hstack([_columns(read_variable(table, name, options)) for name in names])
        labels = np.zeros(len(x), int) if y is None else _labels(read_variable(table, _LABEL, options))
        if self.shrink:
            members = np.arange(len(x)) if groups is None else _table(groups, "groups", len(x)).iloc[:, 0]
            search = Search(x, c, labels, pd.factorize(members)[0])
            eraser = search.eraser(search.shifts())
        else:
            eraser = fit_leace(x, c, labels)
        self.mean_, self.readouts_, self.patterns_ = eraser
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return Eraser(self.mean_, self.readouts_, self.patterns_)(x).astype(x.dtype, copy=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _table(values: Any, name: str, rows: int) -> pd.DataFrame:
    plain = isinstance(values, pd.DataFrame | pd.Series | dict | list)
    frame = pd.DataFrame(values if plain else np.asarray(values)).infer_objects()
    if len(frame) != rows or frame.empty:
        raise UserError(f"X has {rows:,} rows, but {name} has {len(frame):,} rows and {frame.shape[1]} columns.")
    return read_table(frame.reset_index(drop=True))


def _columns(variable: Variable) -> np.ndarray:
    values = variable.values[:, None]
    if variable.levels is None:
        return values
    return np.where(np.isnan(values), np.nan, values == np.arange(len(variable.levels)))


def _labels(label: Variable) -> np.ndarray:
    if len(missing := np.flatnonzero(np.isnan(label.values))):
        raise UserError(f"y is missing in {name_rows(missing)}.")
    return label.values.astype(int) if label.categorical else label.values
