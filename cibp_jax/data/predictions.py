"""The columns in which predictions are handed to the user."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError


def prediction_columns(classes: tuple[str, ...] | None, values: np.ndarray, decided: np.ndarray | None) -> pd.DataFrame:
    """`prediction` in the user's spelling and `p_<class>`; or, with no classes, the amounts `values`.

    Args:
        classes: The label's levels.
        values: (rows, classes) probabilities, or (rows,) amounts.
        decided: (rows,) indices of the predicted classes.

    >>> prediction_columns(("ill", "well"), np.array([[0.75, 0.25]]), np.array([0])).to_dict("records")
    [{'prediction': 'ill', 'p_ill': 0.75, 'p_well': 0.25}]
    """
    if not classes:
        return pd.DataFrame({"prediction": values.reshape(-1)})
    probabilities = {f"p_{name}": values[:, index] for index, name in enumerate(classes)}
    return pd.DataFrame({"prediction": _spellings(classes)[decided]} | probabilities)


def columns_of_label(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """`prediction_columns` under names that tell several labels apart. A 0/1 label keeps only its chance of 1.

    >>> list(columns_of_label(prediction_columns(("0", "1"), np.array([[0.75, 0.25]]), np.array([0])), "mass"))
    ['prediction_mass', 'p_mass']
    """
    names = {name: f"p_{label}_{name.removeprefix('p_')}" for name in frame.columns[1:]}
    if [name.casefold() for name in names] in (["p_0", "p_1"], ["p_false", "p_true"]):
        names = {frame.columns[-1]: f"p_{label}"}
    names = {"prediction": f"prediction_{label}"} | names
    return frame[list(names)].rename(columns=names)


def refuse_clashing_columns(labels: Sequence[Variable]) -> None:
    """The class b of a label a, and a 0/1 label a_b, would both be predicted in p_a_b."""
    owners: dict[str, str] = {}
    for label in labels:
        empty = prediction_columns(label.levels, np.zeros((0, len(label.levels or ()))), np.zeros(0, int))
        for name in columns_of_label(empty, label.name):
            if owners.setdefault(name, label.name) != label.name:
                raise UserError(
                    f"--label: {owners[name]!r} and {label.name!r} would share the column {name}. Rename one."
                )


def _spellings(classes: tuple[str, ...]) -> np.ndarray:
    """Labels that were whole numbers or booleans come back as such, so that they compare equal to the user's column."""
    if set(classes) == {"False", "True"}:
        return np.array(classes) == "True"
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in classes)
    return np.array([int(name) for name in classes]) if whole else np.array(classes, dtype=object)
