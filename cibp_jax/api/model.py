"""A trained workdir, applied to new rows."""

import dataclasses
import functools
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.api import record
from cibp_jax.api.backbone import JobBackbone
from cibp_jax.api.outputs import check_output
from cibp_jax.api.own_network import saved_shapes, signature_of
from cibp_jax.api.study import tested_file
from cibp_jax.config.job import ApplyOptions
from cibp_jax.data.atomic import replacing
from cibp_jax.data.identity import own_id
from cibp_jax.data.load import NewRows, load_new_rows
from cibp_jax.data.predictions import prediction_columns
from cibp_jax.data.scaling import range_warnings
from cibp_jax.data.table import find_column, write_csv
from cibp_jax.data.tested import NEW, Tested
from cibp_jax.engine import runtime
from cibp_jax.engine.plan import Run
from cibp_jax.engine.trained import Trained
from cibp_jax.engine.workdir import Workdir, read_json
from cibp_jax.errors import DataWarning, UserError, unknown_name
from cibp_jax.methods import build_method
from cibp_jax.protocol import Method

_CODES = ("features", "task_code", "confounder_code", "gates", "axes")


def load(workdir: str | Path, network: Any = None) -> Model:
    """Opens what `train` wrote. If it trained your own Flax module, pass that again as `network`."""
    runtime.use_compilation_cache()
    model = Model(Workdir(Path(workdir).expanduser()), network)
    if network is not None:
        model._check_module()
    return model


class Model:
    """The runs of one workdir."""

    def __init__(
        self, workdir: Workdir, network: Any = None, built: dict[str, Method] | None = None, scratch: Any = None
    ) -> None:
        self.files, self.config = workdir, workdir.read_config()
        self._record = record.read(self.config)
        self._network, self._built = network, built or {}
        self._scratch = scratch  # A temporary workdir lasts as long as this reference.
        self._read: dict[str, Trained] = {}

    @property
    def workdir(self) -> Path:
        return self.files.path

    @property
    def metrics(self) -> record.Json:
        """The contents of metrics.json."""
        if not self.files.metrics_file.is_file():
            raise UserError(f"{self.workdir} has no metrics.json yet. Once training has ended, run `cibp report`.")
        return read_json(self.files.metrics_file)

    @property
    def summary(self) -> list[str]:
        """What was found, in a few lines."""
        from cibp_jax.api.saved import summarise

        return summarise(self.files)

    @functools.cached_property
    def trained(self) -> dict[str, Trained]:
        """Each method's runs, for work on single runs: `apply`, `decode`, `input_gradients`."""
        return {name: self._trained(name) for name in self.config["methods"]}

    @functools.cached_property
    def backbone(self) -> JobBackbone | None:
        """The pretrained network whose `features(pictures)` the methods read, if there is one."""
        return self._record.backbone and JobBackbone.saved(self.files, self._record.backbone)

    def predict(
        self,
        table: Any = None,
        inputs: Any = None,
        *,
        method: str | None = None,
        run: int | None = None,
        output: str | Path | None = None,
        id: str | None = None,
        missing: str | float | Sequence[str | float] = (),
        extrapolate: bool = False,
    ) -> pd.DataFrame:
        """One row for each row given, with the caller's index: the `id` column, `prediction`, and `p_<class>`.

        It averages the runs of the setting chosen on validation rows, unless `run` names one. A row that was part of
        a cross-validation gets the runs of the fold that tested it. `prediction` is the class whose probability is
        highest against its share of the training rows.

        Args:
            table, inputs: The new rows, given as in training.
            method: Which, if the workdir holds several.
            run: One run, by index.
            output: A .csv file to write.
            id: The column that identifies a row. Default: that of training, if `table` has it.
            missing: Codes that mean missing, besides those of training.
            extrapolate: Accept rows on a scale unlike the training rows', with a warning.
        """
        options = ApplyOptions.pick(locals())
        check_output(options, (".csv",), self.files, self._record)
        trained = self._trained(method)
        runs = trained.chosen if options.run is None else [_finished(trained, options.run)]
        with tempfile.TemporaryDirectory() as cache:
            rows = self._new_rows(trained, options, cache)
            frame = self._predict(trained, runs, rows, out_of_fold=run is None)
        if output is not None:
            write_csv(_with_id(frame, rows.table, rows.id_column), output)
        if rows.index is None or rows.id_column not in rows.index.names:
            frame = _with_id(frame, rows.table, rows.id_column)
        return frame if rows.index is None else frame.set_axis(rows.index)

    def encode(
        self,
        table: Any = None,
        inputs: Any = None,
        *,
        method: str | None = None,
        run: int | None = None,
        output: str | Path | None = None,
        id: str | None = None,
        missing: str | float | Sequence[str | float] = (),
        extrapolate: bool = False,
    ) -> dict[str, np.ndarray]:
        """`features`, and for the VAEs `task_code`, `confounder_code` and `gates`, from the run best on validation.

        A .npz `output` gets these arrays. A .csv gets the table with a `switch_<k>` for each gate that varies or, if
        the method has no gates, the rows' IDs and `feature_<k or name>`. The other arguments are those of `predict`.
        """
        options = ApplyOptions.pick(locals())
        suffix = check_output(options, (".npz", ".csv"), self.files, self._record)
        codes, rows = self._encode(options)
        if output is not None and suffix == ".csv" and "gates" in codes:
            write_csv(_with_switches(rows.table, codes), output)
        elif output is not None and suffix == ".csv":
            trained, features = self._trained(method), pd.DataFrame(codes["features"])
            spec = trained.problem.spec
            # A closed-form method cleans a table's own columns.
            are_columns = (
                not trained.method.batches and len(spec.shape) == 1 and len(spec.channels) == features.shape[1]
            )
            features = (features.set_axis(spec.channels, axis=1) if are_columns else features).add_prefix("feature_")
            write_csv(_with_id(features, rows.table, rows.id_column or own_id(rows.table)), output)
        elif output is not None:
            try:
                with replacing(Path(output).expanduser()) as draft, open(draft, "wb") as file:
                    np.savez(file, allow_pickle=False, **codes)
            except OSError as error:
                raise UserError(f"Cannot write {output}: {error.strerror or error}.") from error
        return codes

    def switches(
        self, table: Any = None, inputs: Any = None, *, method: str | None = None, run: int | None = None, **more: Any
    ) -> pd.DataFrame:
        """The table with a 0/1 `switch_<k>` for each gate that varies, and `axis_<k>` for each continuous factor.

        It takes the arguments of `encode`, whose CSV it is.
        """
        codes, rows = self._encode(ApplyOptions(table=table, inputs=inputs, method=method, run=run, **more))
        if "gates" not in codes:
            raise UserError(f"{self._trained(method).name} has no gates, so no switch columns: only cibp_vae has.")
        whole = isinstance(table, pd.DataFrame) and len(table) == len(rows.table)
        return _with_switches(table if whole else rows.table, codes)

    def _predict(self, trained: Trained, runs: list[Run], rows: NewRows, out_of_fold: bool) -> pd.DataFrame:
        problem, count = trained.problem, len(rows.inputs)
        tested = Tested.read(tested_file(self.files)) if self._record.out_of_fold else None
        folds = tested.folds_of(rows.inputs, problem.spec.dtype) if tested and out_of_fold else np.full(count, NEW)
        if len(lost := np.setdiff1d(folds, [NEW, *(run.fold for run in runs)])):
            raise UserError(
                f"Some of these rows were tested by fold {lost[0]}, which has no finished run, and the other folds "
                "trained on them. Leave them out, or choose a --run."
            )
        examples = self._examples(rows)
        total, shares = np.zeros((2, count, problem.outputs))
        votes = np.zeros((count, 1))
        for run in runs:
            if len(own := np.flatnonzero((folds == NEW) | (folds == run.fold))):
                inputs = examples if len(own) == count else examples[own]
                outputs = trained.predict(run, inputs, [variable.take(own) for variable in rows.confounders])
                total[own] += outputs["probabilities"] if problem.classes else outputs["prediction"][:, None]
                shares[own] += tested.shares[run.fold] if tested and problem.classes else problem.class_shares or 1
                votes[own] += 1
        mean = _by_row(total / votes, rows)
        # Each row is decided against the shares of the folds that predicted it.
        decided = dataclasses.replace(problem, class_shares=None).decide(mean / _by_row(shares / votes, rows))
        return prediction_columns(problem.classes, mean, decided)

    def _encode(self, options: ApplyOptions) -> tuple[dict[str, np.ndarray], NewRows]:
        trained = self._trained(options.method)
        chosen = trained.best if options.run is None else _finished(trained, options.run)
        with tempfile.TemporaryDirectory() as cache:
            rows = self._new_rows(trained, options, cache)
            outputs = trained.apply(chosen, self._examples(rows), rows.confounders)
        codes = {name: _by_row(outputs[name], rows) for name in _CODES if name in outputs}
        if "gates" in codes:
            codes["gates"] = (codes["gates"] > 0.5).astype(np.int8)
        return codes, rows

    def _examples(self, rows: NewRows) -> np.ndarray:
        return self.backbone.features(rows.inputs) if self.backbone else rows.inputs

    def _new_rows(self, trained: Trained, options: ApplyOptions, cache: str) -> NewRows:
        table, inputs, data = options.table, options.inputs, self.config["data"]
        if inputs is None and isinstance(table, np.ndarray):
            table, inputs = None, table
        # Format 1 took every value as it came, in training too.
        lenient = self._record.format_version == 1
        missing = (*data.get("missing", ()), *options.missing, *["none"] * lenient)
        problem, scaling = trained.problem, trained.scaling(trained.best)
        if self.backbone:
            problem, scaling = self.backbone.as_pixels(problem, scaling, inputs)
        needed = {each.name: each.levels for each in problem.confounders if trained.method.needs_confounders}
        rows = load_new_rows(
            table,
            inputs,
            problem.spec,
            needed,
            Path(cache),
            id_column=options.id or data.get("id"),
            missing=missing,
            usual=np.array(self._record.ranges) if self._record.ranges else None,
        )
        if options.id is not None:
            find_column(rows.table, options.id, "--id")
        for note in (*rows.notes, *range_warnings(rows.inputs, scaling, problem, options.extrapolate or lenient)):
            warnings.warn(str(note), DataWarning, stacklevel=3)
        return rows

    def _check_module(self) -> None:
        """Refuses a module other than the one that was trained, which could give wrong numbers without an error."""
        own = [name for name, entry in self._record.methods.items() if record.is_module(entry.settings.get("network"))]
        if not own:
            raise UserError(f"{self.workdir} was not trained with a module of your own. Leave out `network`.")
        name, entry = own[0], self._record.methods[own[0]]
        record.saved_settings(self.config["methods"][name], self._network)
        signature, saved = signature_of(self._network, self._record.problem.spec.shape), self._record.network
        if saved:
            same = signature is not None and saved.matches(signature)
        else:
            trained = self._trained(name)
            same = signature is None or set(signature.shapes) == saved_shapes(trained.model(trained.best))
        if not same:
            raise record.wrong_module(entry.settings["network"])

    def _trained(self, name: str | None) -> Trained:
        entries = self.config["methods"]
        if name is None and len(entries) > 1:
            raise UserError(f"{self.workdir} holds {', '.join(entries)}. Choose one with --method.")
        name = name or str(next(iter(entries)))
        if name not in entries:
            raise unknown_name("--method for this workdir", name, entries)
        if name not in self._read:
            problem, entry = self._record.problem, entries[name]
            network = (self.backbone and self.backbone.network(self.config)) or self._network
            method = self._built.get(name) or build_method(name, record.saved_settings(entry, network), problem)
            self._read[name] = Trained.read(self.files, name, method, problem, entry["runs"])
        return self._read[name]


def _finished(trained: Trained, index: int) -> Run:
    if not 0 <= index < len(trained.runs):
        raise UserError(f"--run={index} does not exist: {trained.name} has runs 0 to {len(trained.runs) - 1}.")
    if trained.runs[index].status != "done":
        raise UserError(f"--run={index} went non-finite in training. Choose another.")
    return trained.runs[index]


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


def _with_id(frame: pd.DataFrame, table: pd.DataFrame, column: str | None) -> pd.DataFrame:
    return frame if column is None else pd.concat([table[[column]], frame], axis=1)


def _with_switches(table: pd.DataFrame, codes: dict[str, np.ndarray]) -> pd.DataFrame:
    found = {"switch": codes["gates"], "axis": codes.get("axes", codes["gates"][:, :0])}
    columns = {f"{kind}_{k}": each[:, k] for kind, each in found.items() for k in np.flatnonzero(np.ptp(each, axis=0))}
    if taken := [name for name in columns if name in table.columns]:
        raise UserError(f"The table already has a column {taken[0]}. Rename it, or encode the original table.")
    return pd.concat([table, pd.DataFrame(columns, index=table.index)], axis=1)
