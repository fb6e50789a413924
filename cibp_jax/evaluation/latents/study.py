"""One trained VAE on its fold's rows: probes of its codes, swaps of its codes and flips of its gates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cibp_jax.evaluation.factor_measures import association, reliance
from cibp_jax.evaluation.latents import gates as gating
from cibp_jax.evaluation.latents.examples import chance, scores_of, share
from cibp_jax.evaluation.latents.findings import CodeFigures, FlipScores, GateScores, Reconstruction, RowCounts
from cibp_jax.evaluation.latents.probes import group_probe, probe
from cibp_jax.evaluation.latents.sample import FoldSample

CODES = ("task_code", "confounder_code")
FLIPPED_ROWS = 1000
# A level of a many-valued column is flipped only if its gate is this good on validation rows: most levels have none.
WORTH_FLIPPING = 0.9

Codes = dict[str, np.ndarray]


class Autoencoder(NamedTuple):
    encode: Callable[[np.ndarray], Codes]  # Raw inputs to "prediction", the CODES and, if it has them, "gates", "slab".
    decode: Callable[[np.ndarray, np.ndarray], np.ndarray]  # The CODES to raw inputs.
    switch_stability: Sequence[float] = ()  # For each of the first gates, that of its anchor, or 0 if it has none.
    axis_stability: Sequence[float] = ()  # For each column of the codes' "axes", or 0 if it is unused.


class Flip(NamedTuple):
    """What is read from the first test rows' reconstructions after one gate is turned the other way in each."""

    readings: dict[str, np.ndarray]  # The reference models'.
    prediction: np.ndarray  # The VAE's own.


class Study:
    """Encodes the sample once. `figures` gives every figure for the run."""

    def __init__(self, model: Autoencoder, sample: FoldSample, flipped_rows: int = FLIPPED_ROWS) -> None:
        self.model, self.sample = model, sample
        self.fit_codes, self.codes = model.encode(sample.probe_fit.inputs), model.encode(sample.test.inputs)
        self.edited = sample.test.head(flipped_rows)
        reconstructions = self.reconstruct()
        self.readings = sample.references(reconstructions)
        self._second_prediction = model.encode(reconstructions)["prediction"]
        self._error = float(np.sqrt(np.mean((reconstructions - self.edited.inputs) ** 2, dtype=float)))
        self._flips: dict[int, Flip] = {}

    @property
    def has_gates(self) -> bool:
        return "gates" in self.codes

    @property
    def val_gates(self) -> np.ndarray:
        return self.fit_codes["gates"][: len(self.sample.val.inputs)]

    def concern(self, values: np.ndarray) -> tuple[float, float]:
        """A factor's association with the label, and the model's reliance on it, from its `values` in `fit_codes`.

        Reliance is measured on the validation rows among them, since the model may know the others by heart.
        """
        count, codes = len(self.sample.val.inputs), self.fit_codes
        outputs = codes["probabilities"] if "probabilities" in codes else codes["prediction"][:, None]
        strength = association(values, self.sample.probe_fit.label).strength or 0.0
        return strength, reliance(values[:count], outputs[:count], self.sample.val.label)

    def reconstruct(self, rows: np.ndarray | None = None, flip: int | None = None) -> np.ndarray:
        """Test rows decoded from their own codes, with gate `flip` turned the other way. Default: the edited rows."""
        rows = np.arange(len(self.edited.inputs)) if rows is None else rows
        code = np.array(self.codes["confounder_code"][rows])
        if flip is not None:
            code[:, flip] = (1 - self.codes["gates"][rows, flip]) * self.codes["slab"][rows, flip]
        return self.model.decode(self.codes["task_code"][rows], code)

    def swap(self, task_rows: np.ndarray, confounder_rows: np.ndarray) -> np.ndarray:
        return self.model.decode(self.codes["task_code"][task_rows], self.codes["confounder_code"][confounder_rows])

    def flip(self, unit: int) -> Flip:
        if unit not in self._flips:
            flipped = self.reconstruct(flip=unit)
            self._flips[unit] = Flip(self.sample.references(flipped), self.model.encode(flipped)["prediction"])
        return self._flips[unit]

    def prediction_after(self, flip: Flip) -> dict[str, float | None]:
        """How the prediction for a flipped reconstruction compares with those for the input and its reconstruction.

        These are the fields of a `PredictionChange`.
        """
        before = {
            "": self.codes["prediction"][: len(self.edited.inputs)],
            "_of_reconstruction": self._second_prediction,
        }
        if self.edited.label.categorical:
            return {f"keeps_class{of}": share(flip.prediction == old) for of, old in before.items()}
        return {f"prediction_shift{of}": float(np.abs(flip.prediction - old).mean()) for of, old in before.items()}

    def triggers(self) -> dict[gating.Factor, gating.Trigger]:
        """For each factor, the gate that tells it best on validation rows."""
        columns = self.sample.val.columns
        factors = gating.factors_of(columns) if self.has_gates else []
        found = {factor: gating.find_trigger(self.val_gates, factor.presence(columns)) for factor in factors}
        return {factor: trigger for factor, trigger in found.items() if trigger}

    def held_out_accuracy(self, factor: gating.Factor, trigger: gating.Trigger) -> float | None:
        return trigger.accuracy(self.codes["gates"], factor.presence(self.sample.test.columns))

    def figures(self, bounds: dict[str, float | None], bound_rows: int) -> CodeFigures:
        triggers, sample = self.triggers(), self.sample
        val, test, flipped = (len(examples.inputs) for examples in (sample.val, sample.test, self.edited))
        return CodeFigures(
            reconstruction=Reconstruction(self._error, scores_of(self.edited.variables, self.readings)),
            features=gating.usage(self.codes["confounder_code"], self.codes.get("gates")),
            active_by_level=self._active_by_level(),
            probes={code: self._probes(code) for code in CODES},
            group_probes=self._group_probes(),
            swaps=self._swaps(),
            gates={factor.name: self._trigger_scores(factor, trigger) for factor, trigger in triggers.items()},
            flips={
                factor.name: self._flip_scores(factor, trigger.unit)
                for factor, trigger in triggers.items()
                if factor.column in self.readings
                and (factor.name == factor.column or trigger.validation_accuracy >= WORTH_FLIPPING)
            },
            bounds=bounds,
            rows=RowCounts(sample.reference_rows, val, test, flipped, bound_rows),
            references=sample.reference_scores,
            chance={truth.name: chance(truth) for truth in sample.test.variables},
            group_chance=chance(sample.group) if sample.group else None,
            scored_on=sample.scored_on,
        )

    def _active_by_level(self) -> dict[str, dict[str, float]]:
        if not self.has_gates:
            return {}
        active = self.codes["gates"].sum(1)
        return {
            column.name: {level: float(mean) for level, mean in gating.means_by_level(active, column).items()}
            for column in self.sample.test.variables
            if column.categorical
        }

    def _probes(self, code: str) -> dict[str, float | None]:
        pairs = zip(self.sample.probe_fit.variables, self.sample.test.variables, strict=True)
        return {truth.name: probe(self.fit_codes[code], fit, self.codes[code], truth) for fit, truth in pairs}

    def _group_probes(self) -> dict[str, float | None]:
        if self.sample.group is None or self.sample.group_inputs is None:
            return {}
        codes = self.model.encode(self.sample.group_inputs)
        return {code: group_probe(codes[code], self.sample.group) for code in CODES}

    def _swaps(self) -> dict[str, float | None]:
        """A swap should show the true label of the task code's donor, and every other column of the other donor."""
        test = self.sample.test.head(2 * len(self.edited.inputs))
        task_rows = np.arange(len(test.inputs))
        confounder_rows = np.roll(task_rows, 1)  # The rows are in random order, so these are random pairs.
        readings = self.sample.references(self.swap(task_rows, confounder_rows))
        truths = (test.label, *(column.take(confounder_rows) for column in test.columns))
        return scores_of(truths, readings)

    def _trigger_scores(self, factor: gating.Factor, trigger: gating.Trigger) -> GateScores:
        accuracies = trigger.validation_accuracy, self.held_out_accuracy(factor, trigger)
        return GateScores(*accuracies, gating.switch_name(trigger.unit), factor.level, trigger.open_means_present)

    def _flip_scores(self, factor: gating.Factor, unit: int) -> FlipScores:
        """A flip works if the reference model sees the row's true state before it, and the opposite after."""
        flip, presence = self.flip(unit), factor.presence(self.edited.columns)
        before, after = (readings[factor.column] == factor.position for readings in (self.readings, flip.readings))
        works = (before == presence) & (after != before)
        return FlipScores(
            adds=share(works[presence == 0]),
            removes=share(works[presence == 1]),
            adds_or_removes=share(works[~np.isnan(presence)]),
            **self.prediction_after(flip),
        )
