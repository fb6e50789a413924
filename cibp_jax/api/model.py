"""A trained workdir, applied to new rows."""

import functools
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.api import record
from cibp_jax.data.atomic import replacing
from cibp_jax.data.load import NewRows, load_new_rows
from cibp_jax.data.scaling import range_warnings
from cibp_jax.data.table import write_csv
from cibp_jax.engine import runtime
from cibp_jax.engine.plan import Run
from cibp_jax.engine.trained import Trained
from cibp_jax.engine.workdir import Workdir, read_json
from cibp_jax.errors import DataWarning, UserError, unknown_name
from cibp_jax.methods import build_method
from cibp_jax.protocol import Method

_CODES = ("features", "task_code", "confounder_code", "gates")


def load(workdir: str | Path, network: Any = None) -> Model:
    """Opens what `train` wrote. If it trained your own Flax module, pass that again as `network`."""
    runtime.use_compilation_cache()
    return Model(Workdir(Path(workdir).expanduser()), network)


class Model:
    """The runs of one workdir."""

    def __init__(
        self, workdir: Workdir, network: Any = None, built: dict[str, Method] | None = None, scratch: Any = None
    ) -> None:
        self.files, self.config = workdir, workdir.read_config()
        self._network, self._built = network, built or {}
        self._scratch = scratch  # A temporary workdir lasts as long as this reference.
        self._read: dict[str, Trained] = {}

    @property
    def workdir(self) -> Path:
        return self.files.path

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        if not self.files.metrics_file.is_file():
            raise UserError(f"{self.workdir} has no metrics.json yet. Once training has ended, run `cibp report`.")
        return read_json(self.files.metrics_file)

    @property
    def summary(self) -> list[str]:
        """What was found, in a few lines."""
        from cibp_jax.api.results import summarise

        return summarise(self)

    @functools.cached_property
    def trained(self) -> dict[str, Trained]:
        """Each method's runs, for work on single runs: `apply`, `decode`, `input_gradients`."""
        return {name: self._trained(name) for name in self.config["methods"]}

    def predict(
        self,
        table: Any = None,
        inputs: Any = None,
        *,
        method: str | None = None,
        run: int | None = None,
        output: str | Path | None = None,
    ) -> pd.DataFrame:
        """One row for each row given: `prediction`, and `p_<class>` for each class.

        It averages the runs of the setting chosen on validation rows, unless `run` names one.
        """
        _check_output(output, (".csv",), table, inputs)
        trained = self._trained(method)
        runs = trained.chosen if run is None else [_finished(trained, run)]
        classes = trained.problem.classes
        with tempfile.TemporaryDirectory() as cache:
            rows = _new_rows(trained, table, inputs, cache)
            wanted = "probabilities" if classes else "prediction"
            total = sum(trained.predict(each, rows.inputs, rows.confounders)[wanted] for each in runs)
        mean = _by_row(np.asarray(total) / len(runs), rows)
        if classes:
            columns = {"prediction": _spellings(classes)[trained.problem.decide(mean)]}
            columns |= {f"p_{name}": mean[:, index] for index, name in enumerate(classes)}
        frame = pd.DataFrame(columns if classes else {"prediction": mean})
        if output is not None:
            write_csv(
                frame.assign(prediction=np.array(classes)[trained.problem.decide(mean)]) if classes else frame, output
            )
        return frame.set_axis(table.index) if isinstance(table, pd.DataFrame) and len(table) == len(frame) else frame

    def encode(
        self,
        table: Any = None,
        inputs: Any = None,
        *,
        method: str | None = None,
        run: int | None = None,
        output: str | Path | None = None,
    ) -> dict[str, np.ndarray]:
        """`features`, and for the VAEs `task_code`, `confounder_code` and `gates`, from the run best on validation.

        A .npz `output` gets these arrays. A .csv gets the table with a `switch_<k>` for each gate that varies.
        """
        suffix = _check_output(output, (".npz", ".csv"), table, inputs)
        codes, rows = self._encode(table, inputs, method, run, need_gates=suffix == ".csv")
        if output is not None and suffix == ".csv":
            write_csv(_with_switches(rows.table, codes["gates"]), output)
        elif output is not None:
            with replacing(Path(output)) as draft, open(draft, "wb") as file:
                np.savez(file, allow_pickle=False, **codes)
        return codes

    def switches(
        self, table: Any = None, inputs: Any = None, *, method: str | None = None, run: int | None = None
    ) -> pd.DataFrame:
        """The table with a 0/1 column `switch_<k>` for each gate that varies: `encode`'s CSV as a DataFrame."""
        codes, rows = self._encode(table, inputs, method, run, need_gates=True)
        whole = isinstance(table, pd.DataFrame) and len(table) == len(rows.table)
        return _with_switches(table if whole else rows.table, codes["gates"])

    def _encode(
        self, table: Any, inputs: Any, method: str | None, run: int | None, need_gates: bool
    ) -> tuple[dict[str, np.ndarray], NewRows]:
        trained = self._trained(method)
        chosen = trained.best if run is None else _finished(trained, run)
        with tempfile.TemporaryDirectory() as cache:
            rows = _new_rows(trained, table, inputs, cache)
            outputs = trained.apply(chosen, rows.inputs, rows.confounders)
        codes = {name: _by_row(outputs[name], rows) for name in _CODES if name in outputs}
        if "gates" in codes:
            codes["gates"] = (codes["gates"] > 0.5).astype(np.int8)
        elif need_gates:
            raise UserError(f"{trained.name} has no gates, so no switch columns: only cibp_vae has. Write a .npz.")
        return codes, rows

    def _trained(self, name: str | None) -> Trained:
        entries = self.config["methods"]
        if name is None and len(entries) > 1:
            raise UserError(f"{self.workdir} holds {', '.join(entries)}. Choose one with --method.")
        name = name or str(next(iter(entries)))
        if name not in entries:
            raise unknown_name("--method for this workdir", name, entries)
        if name not in self._read:
            problem, entry = record.saved_problem(self.config), entries[name]
            method = self._built.get(name) or build_method(name, record.saved_settings(entry, self._network), problem)
            self._read[name] = Trained.read(self.files, name, method, problem, entry["runs"])
        return self._read[name]


def _finished(trained: Trained, index: int) -> Run:
    if not 0 <= index < len(trained.runs):
        raise UserError(f"--run={index} does not exist: {trained.name} has runs 0 to {len(trained.runs) - 1}.")
    if trained.runs[index].status != "done":
        raise UserError(f"--run={index} went non-finite in training. Choose another.")
    return trained.runs[index]


def _new_rows(trained: Trained, table: Any, inputs: Any, cache: str) -> NewRows:
    if inputs is None and isinstance(table, np.ndarray):
        table, inputs = None, table
    needed = {each.name: each.levels for each in trained.problem.confounders if trained.method.needs_confounders}
    rows = load_new_rows(table, inputs, trained.problem.spec, needed, Path(cache))
    for note in (*rows.notes, *range_warnings(rows.inputs, trained.scaling(trained.best), trained.problem)):
        warnings.warn(str(note), DataWarning, stacklevel=3)
    return rows


def _by_row(values: np.ndarray, rows: NewRows) -> np.ndarray:
    """The mean over the beats of each record, where a row gives several."""
    if not (finite := np.isfinite(values.reshape(len(values), -1)).all(1)).all():
        row = np.flatnonzero(~finite)[0] if rows.source_rows is None else rows.source_rows[~finite][0]
        raise UserError(f"Row {row + 1} gives no finite result: its inputs are far beyond those seen in training.")
    return (
        values
        if rows.source_rows is None
        else pd.DataFrame(values).groupby(rows.source_rows).mean().to_numpy().reshape(-1, *values.shape[1:])
    )


def _spellings(classes: tuple[str, ...]) -> np.ndarray:
    """Labels that were whole numbers or booleans come back as such, so that they compare equal to the user's column."""
    if set(classes) == {"False", "True"}:
        return np.array(classes) == "True"
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in classes)
    return np.array([int(name) for name in classes]) if whole else np.array(classes, dtype=object)


def _with_switches(table: pd.DataFrame, gates: np.ndarray) -> pd.DataFrame:
    columns = {f"switch_{k}": gates[:, k] for k in np.flatnonzero(gates.min(0) < gates.max(0))}
    if taken := [name for name in columns if name in table.columns]:
        raise UserError(f"The table already has a column {taken[0]}. Rename it, or encode the original table.")
    return pd.concat([table, pd.DataFrame(columns, index=table.index)], axis=1)


def _check_output(output: str | Path | None, suffixes: tuple[str, ...], *sources: Any) -> str | None:
    if output is None:
        return None
    path = Path(output)
    if path.suffix.lower() not in suffixes:
        raise UserError(f"--output must end in {' or '.join(suffixes)}, not {path.name!r}.")
    for source in sources:
        if isinstance(source, str | Path) and path.resolve() in (
            Path(source).resolve(),
            Path(str(source).rpartition(":")[0]).resolve(),
        ):
            raise UserError(f"--output={path} would overwrite the data being read. Choose another file.")
    return path.suffix.lower()
