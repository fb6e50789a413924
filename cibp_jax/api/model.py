"""A trained workdir, applied to new rows."""

import dataclasses
import functools
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.api import record
from cibp_jax.api.backbone import JobBackbone
from cibp_jax.api.encodings import CODES, Codes, feature_table, side_by_side, with_switches, write_npz
from cibp_jax.api.outputs import check_output
from cibp_jax.api.own_network import saved_shapes, signature_of
from cibp_jax.api.study import tested_file
from cibp_jax.api.voting import by_row, predict_rows, voters
from cibp_jax.config.job import ApplyOptions
from cibp_jax.data.identity import own_id
from cibp_jax.data.load import NewRows, load_new_rows
from cibp_jax.data.predictions import columns_of_label
from cibp_jax.data.scaling import range_warnings
from cibp_jax.data.table import find_column, write_csv
from cibp_jax.data.tested import Tested
from cibp_jax.engine import runtime
from cibp_jax.engine.trained import Trained
from cibp_jax.engine.workdir import Workdir, read_json
from cibp_jax.errors import DataWarning, UserError, unknown_name
from cibp_jax.methods import build_method
from cibp_jax.protocol import Method


def load(workdir: str | Path, network: Any = None) -> Model:
    """Opens what `train` wrote. If it trained your own Flax module, pass that again as `network`."""
    runtime.use_compilation_cache()
    model = Model(Workdir(Path(workdir).expanduser()), network)
    if network is not None:
        next(iter(model.by_label.values()))._check_module()
    return model


class Model:
    """The runs of one workdir."""

    def __init__(
        self,
        workdir: Workdir,
        network: Any = None,
        built: Mapping[str, Mapping[str, Method]] | None = None,
        scratch: Any = None,
        backbone: JobBackbone | None = None,
    ) -> None:
        """Use `load`. `train` also hands over the methods that it `built` for each label, and its backbone."""
        self.files, self.config = workdir, workdir.read_config()
        self._record = record.read(self.config)
        self._network, self._built, self._backbone = network, built or {}, backbone
        self._scratch = scratch  # A temporary workdir lasts as long as this reference.
        self._read: dict[str, Trained] = {}

    @property
    def by_label(self) -> dict[str, Model]:
        """The model of each label. With one label, that is this model."""
        return self._inner or {self._record.label: self}

    @functools.cached_property
    def _inner(self) -> dict[str, Model]:
        return {
            label: Model(files, self._network, self._built, self._scratch, self._backbone)
            for label, files in self.files.of_labels(self._record.labels).items()
        }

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

        parts, several = self.by_label, len(self.by_label) > 1
        refits = [
            f"{name} was refitted on all {each.rows:,} rows{f' of {label}' * several}"
            f"{f' for {each.steps:,} steps' * bool(each.steps)}. That model predicts new rows, and is not scored."
            for label, model in parts.items()
            for name, each in model._record.refits.items()
        ]
        return summarise(self._outermost, [each.files for each in parts.values()], refits)

    @functools.cached_property
    def trained(self) -> dict[str, Trained]:
        """Each method's runs, for work on single runs: `apply`, `decode`, `input_gradients`."""
        if self._record.labels:
            raise UserError(f"{self.workdir} holds several labels. Take one's runs from by_label[LABEL].trained.")
        return {name: self._trained(name) for name in self.config["methods"]}

    @functools.cached_property
    def backbone(self) -> JobBackbone | None:
        """The pretrained network whose `features(pictures)` the methods read, if there is one."""
        saved = self._record.backbone
        return self._backbone or (JobBackbone.saved(self._outermost, saved) if saved else None)

    @property
    def _outermost(self) -> Workdir:
        return self.files.outer if self._record.is_inner else self.files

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
        a cross-validation gets the runs of the fold that tested it, and after `refit` other rows get the refitted
        model. `prediction` is the class whose probability is highest against its share of the training rows.

        With several labels, each has `prediction_<label>`, and `p_<label>` if it is 0/1 or else `p_<label>_<class>`.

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
        frames, rows = self._for_each_label(Model._predict, options)
        named = [columns_of_label(each, label) if len(frames) > 1 else each for label, each in frames.items()]
        frame = pd.concat(named, axis=1)
        if output is not None:
            write_csv(_with_id(frame, rows.table, rows.id_column), output)
        if rows.row_index is None or rows.id_column not in rows.row_index.names:
            frame = _with_id(frame, rows.table, rows.id_column)
        return frame if rows.row_index is None else frame.set_axis(rows.row_index)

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

        The arrays of several labels lie side by side, and each label's own are also there, as `features_<label>`.
        """
        options = ApplyOptions.pick(locals())
        suffix = check_output(options, (".npz", ".csv"), self.files, self._record)
        by_label, rows = self._for_each_label(Model._encode, options)
        codes = side_by_side(by_label)
        if output is not None and suffix == ".csv" and "gates" in codes:
            write_csv(with_switches(rows.table, by_label), output)
        elif output is not None and suffix == ".csv":
            features = feature_table(by_label, {label: each._trained(method) for label, each in self.by_label.items()})
            write_csv(_with_id(features, rows.table, rows.id_column or own_id(rows.table)), output)
        elif output is not None:
            write_npz(codes, output)
        return codes

    def switches(
        self, table: Any = None, inputs: Any = None, *, method: str | None = None, run: int | None = None, **more: Any
    ) -> pd.DataFrame:
        """The table with a 0/1 `switch_<k>` for each gate that varies, and `axis_<k>` for each continuous factor.

        It takes the arguments of `encode`, whose CSV it is.
        """
        options = ApplyOptions(table=table, inputs=inputs, method=method, run=run, **more)
        by_label, rows = self._for_each_label(Model._encode, options)
        if "gates" not in side_by_side(by_label):
            name = next(iter(self.by_label.values()))._trained(method).name
            raise UserError(f"{name} has no gates, so no switch columns: only cibp_vae has.")
        whole = isinstance(table, pd.DataFrame) and len(table) == len(rows.table)
        return with_switches(table if whole else rows.table, by_label)

    def _for_each_label[T](
        self, function: Callable[[Model, ApplyOptions, NewRows, np.ndarray], T], options: ApplyOptions
    ) -> tuple[dict[str, T], NewRows]:
        """Reads the new rows once, and gives `function` each label's model with the examples that its methods read."""
        models = self.by_label
        trained = [each._trained(options.method) for each in models.values()]
        for each in trained:
            _check_run(each, options.run)  # Before decoding, which may take minutes.
        with tempfile.TemporaryDirectory() as cache:
            rows = self._new_rows(max(trained, key=lambda each: each.problem.train_rows), options, cache)
            examples = self.backbone.features(rows.inputs) if self.backbone else rows.inputs
            return {label: function(model, options, rows, examples) for label, model in models.items()}, rows

    def _predict(self, options: ApplyOptions, rows: NewRows, examples: np.ndarray) -> pd.DataFrame:
        trained = self._trained(options.method)
        refit = self._refit(trained) if options.run is None else None
        tested = Tested.read(tested_file(self.files)) if self._record.out_of_fold or refit else None
        chosen = None if options.run is None else trained.runs[options.run]
        return predict_rows(voters(trained, refit, tested, rows.inputs, chosen), rows, examples)

    def _encode(self, options: ApplyOptions, rows: NewRows, examples: np.ndarray) -> Codes:
        trained = self._trained(options.method)
        chosen = trained.best if options.run is None else trained.runs[options.run]
        outputs = trained.apply(chosen, examples, rows.confounders)
        codes = {name: by_row(outputs[name], rows) for name in CODES if name in outputs}
        if "gates" in codes:
            codes["gates"] = (codes["gates"] > 0.5).astype(np.int8)
        return codes

    def _refit(self, trained: Trained) -> Trained | None:
        name = record.Refit.runs_of(trained.name)
        if (entry := self._record.refits.get(trained.name)) is None:
            if self.files.parts(name):
                message = f"The refit of {trained.name} has not finished, so new rows get the evaluated runs."
                warnings.warn(message, DataWarning, stacklevel=4)
            return None
        if name not in self._read:
            problem = dataclasses.replace(trained.problem, class_shares=entry.class_shares)
            self._read[name] = Trained.read(self.files, name, trained.method, problem, len(entry.seeds))
        return self._read[name]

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
        usual = np.array(self._record.ranges) if self._record.ranges else None
        rows = load_new_rows(
            table,
            inputs,
            problem.spec,
            needed,
            Path(cache),
            id_column=options.id or data.get("id"),
            missing=missing,
            usual=usual,
        )
        if options.id is not None:
            find_column(rows.table, options.id, "--id")
        doubts = range_warnings(rows.inputs, scaling, problem, options.extrapolate or lenient, usual)
        for note in (*rows.notes, *doubts):
            warnings.warn(str(note), DataWarning, stacklevel=4)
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
            finetuned = self._record.backbone and self._record.backbone.finetune and self.backbone
            network = finetuned.network(self.config) if finetuned else self._network
            method = self._built.get(self._record.label, {}).get(name)
            method = method or build_method(name, record.saved_settings(entry, network), problem)
            self._read[name] = Trained.read(self.files, name, method, problem, entry["runs"])
        return self._read[name]


def _check_run(trained: Trained, index: int | None) -> None:
    if index is not None and not 0 <= index < len(trained.runs):
        raise UserError(f"--run={index} does not exist: {trained.name} has runs 0 to {len(trained.runs) - 1}.")
    if index is not None and trained.runs[index].status != "done":
        raise UserError(f"--run={index} went non-finite in training. Choose another.")


def _with_id(frame: pd.DataFrame, table: pd.DataFrame, column: str | None) -> pd.DataFrame:
    return frame if column is None else pd.concat([table[[column]], frame], axis=1)
