"""The columns in which predictions are handed to the user."""

import numpy as np
import pandas as pd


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


def _spellings(classes: tuple[str, ...]) -> np.ndarray:
    """Labels that were whole numbers or booleans come back as such, so that they compare equal to the user's column."""
    if set(classes) == {"False", "True"}:
        return np.array(classes) == "True"
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in classes)
    return np.array([int(name) for name in classes]) if whole else np.array(classes, dtype=object)
