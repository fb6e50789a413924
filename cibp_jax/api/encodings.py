"""What `encode` gives, as tables and files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cibp_jax.data.atomic import replacing
from cibp_jax.engine.trained import Trained
from cibp_jax.errors import UserError

type Codes = dict[str, np.ndarray]  # Each is (rows, width).

CODES = ("features", "task_code", "confounder_code", "gates", "axes")


def side_by_side(by_label: Mapping[str, Codes]) -> Codes:
    """The codes of all labels under their usual names and, if there are several, each label's own as NAME_LABEL."""
    first, *others = by_label.values()
    if not others:
        return first
    joined = {name: np.hstack([codes[name] for codes in by_label.values() if name in codes]) for name in first}
    return joined | {f"{name}_{label}": each for label, codes in by_label.items() for name, each in codes.items()}


def feature_table(by_label: Mapping[str, Codes], trained: Mapping[str, Trained]) -> pd.DataFrame:
    """`feature_<k or name>`, or `feature_<label>_<k or name>` if there are several labels."""
    parts = []
    for label, codes in by_label.items():
        features, spec = pd.DataFrame(codes["features"]), trained[label].problem.spec
        # A closed-form method cleans a table's own columns.
        if not trained[label].method.batches and len(spec.shape) == 1 and len(spec.channels) == features.shape[1]:
            features = features.set_axis(spec.channels, axis=1)
        parts.append(features.add_prefix(_prefix("feature", label, by_label)))
    return pd.concat(parts, axis=1)


def with_switches(table: pd.DataFrame, by_label: Mapping[str, Codes]) -> pd.DataFrame:
    """`table` with the gates and axes that vary."""
    columns = {
        f"{_prefix(kind, label, by_label)}{k}": codes[name][:, k]
        for label, codes in by_label.items()
        for kind, name in (("switch", "gates"), ("axis", "axes"))
        if name in codes
        for k in np.flatnonzero(np.ptp(codes[name], axis=0))
    }
    if taken := [name for name in columns if name in table.columns]:
        raise UserError(f"The table already has a column {taken[0]}. Rename it, or encode the original table.")
    return pd.concat([table, pd.DataFrame(columns, index=table.index)], axis=1)


def write_npz(codes: Codes, output: str | Path) -> None:
    try:
        with replacing(Path(output).expanduser()) as draft, open(draft, "wb") as file:
            np.savez(file, allow_pickle=False, **codes)
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror or error}.") from error


def _prefix(kind: str, label: str, by_label: Mapping[str, Codes]) -> str:
    return f"{kind}_{label}_" if len(by_label) > 1 else f"{kind}_"
