"""The latent analysis and its report, on autoencoders written by hand so that every answer is known."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from cibp_jax.data.dataset import Dataset, Fold, InputSpec, Variable
from cibp_jax.evaluation.latents.findings import Latents
from cibp_jax.evaluation.records import from_json, jsonable
from cibp_jax.evaluation.runs.latents import analyse
from cibp_jax.reporting import latents as report
from cibp_jax.reporting.page import Figure, write_page

ROWS = 480
FOLD = Fold(np.arange(240), np.arange(240, 360), {"test": np.arange(360, ROWS)})
LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
PICTURE = InputSpec("array", (6, 6, 3), "float32")
TABLE = InputSpec("features", (5,), "float32", tuple("abcde"))
MARK = "<b>mark</b> $x$"


def patterns(spec):
    """Orthonormal patterns for the label, the mark, a hidden factor and the style."""
    return np.linalg.qr(np.random.default_rng(1).normal(size=(np.prod(spec.shape), 4)))[0].T


def make_dataset(spec=PICTURE, continuous=False, known=True):
    rng = np.random.default_rng(0)
    groups = np.arange(ROWS) // 6
    label = rng.normal(size=ROWS) if continuous else rng.integers(2, size=ROWS).astype(float)
    mark, hidden = rng.integers(2, size=(2, ROWS)).astype(float)
    style = rng.normal(0, 0.3, ROWS)[groups]
    inputs = (np.stack([label, mark, hidden, style], 1) @ patterns(spec)).reshape(ROWS, *spec.shape)
    columns = (
        Variable(MARK, np.where(np.arange(ROWS) % 17, mark, np.nan), ("no", "yes")),
        Variable("site", rng.integers(3, size=ROWS).astype(float), ("a", "b", "c")),
        Variable("style", style),
        Variable("empty", np.full(ROWS, np.nan), ("u", "v")),
    )
    truth = Variable("y", label, None if continuous else ("n", "p"))
    return Dataset(inputs.astype(np.float32), spec, pd.DataFrame(index=range(ROWS)), truth, (), columns * known, groups)


@dataclasses.dataclass
class HandMade:
    """Run r keeps the mark in gate r, inverted in odd runs, and the style in unit 4. Run 0 has a hidden factor too."""

    dataset: Dataset
    runs: int = 3
    gated: bool = True
    mark_in_task_code: bool = False
    echo: bool = False  # Gate 5 is the opposite of gate 0.
    anchored: tuple = ()  # The stability of each switch.
    leans_on_hidden: bool = False

    def __post_init__(self):
        self.chosen = [SimpleNamespace(index=index, seed=index, fold=0) for index in range(self.runs)]
        self.best = self.chosen[0]
        self.patterns = patterns(self.dataset.spec)

    def apply(self, run, inputs):
        label, mark, hidden, style = self.patterns @ inputs.reshape(len(inputs), -1).T
        gates, slab = np.zeros((len(inputs), 8)), np.ones((len(inputs), 8))
        gates[:, run.index] = (mark > 0.5) != run.index % 2
        gates[:, 3] = (hidden > 0.5) * (run.index == 0)
        gates[:, 4], slab[:, 4] = 1, style
        gates[:, 5] = (1 - gates[:, 0]) * self.echo
        task_code = np.stack([label, mark * self.mark_in_task_code], 1).round(4)
        prediction = (label > 0.5).astype(int) if self.dataset.label.categorical else label
        found = {"prediction": prediction, "task_code": task_code, "confounder_code": gates * slab}
        found["axes"] = np.outer(style, [1, 0, 0, 0])
        if self.leans_on_hidden:
            found["probabilities"] = (0.1 + 0.5 * label + 0.3 * hidden)[:, None] * [-1, 1] + [1, 0]
        return found | ({"gates": gates, "gate_logits": gates - 0.5, "slab": slab} if self.gated else {})

    def model(self, run):
        return {"anchors": {"stability": np.array([*self.anchored, 0.9, 0, 0, 0])}} if self.anchored else {}

    def decode(self, run, task_code, code):
        mark = task_code[:, 1] if self.mark_in_task_code else np.abs(code[:, run.index] - run.index % 2)
        factors = np.stack([task_code[:, 0], mark, code[:, 3], code[:, 4]], 1)
        return (factors @ self.patterns).reshape(-1, *self.dataset.spec.shape).astype(np.float32)

    def diagnose(self, run, inputs, label):
        return {"elbo": -float(run.index**2)}


def analysed(dataset, fold=FOLD, **model):
    return analyse(HandMade(dataset, **model), dataset, [fold])


@pytest.fixture(scope="module")
def perfect():
    return jsonable(analysed(make_dataset()).metrics)


def test_the_gate_of_a_known_factor_is_found_in_either_polarity(perfect):
    found = [run["gates"][MARK] for run in perfect["runs"]]
    assert [gate["gate"] for gate in found] == ["switch_0", "switch_1", "switch_2"]
    assert [gate["open_means_present"] for gate in found] == [True, False, True]
    assert perfect["median"]["gates"][MARK]["balanced_accuracy"] == 1
    assert perfect["median"]["gates"]["site=b"]["balanced_accuracy"] < 0.65
    assert perfect["median"]["bounds"] == {"elbo": -1}


def test_a_disentangled_model_passes_swaps_flips_and_probes(perfect):
    median = perfect["median"]
    assert median["judges"]["y"] == median["swaps"]["y"] == median["swaps"][MARK] == 1
    assert median["swaps"]["style"] > 0.95
    flips = "adds", "removes", "adds_or_removes", "keeps_class", "keeps_class_of_reconstruction"
    assert median["flips"][MARK] == dict.fromkeys(flips, 1)
    assert median["probes"]["task_code"]["y"] == median["probes"]["confounder_code"][MARK] == 1
    assert max(median["probes"]["task_code"][MARK], median["probes"]["confounder_code"]["y"]) < 0.65
    assert median["group_probes"]["confounder_code"] > 2 * median["group_chance"] > median["group_probes"]["task_code"]


def test_a_gate_that_tracks_a_factor_without_controlling_it_fails_swaps_and_flips():
    median = jsonable(analysed(make_dataset(), mark_in_task_code=True, runs=1).metrics)["median"]
    assert median["gates"][MARK]["balanced_accuracy"] == median["probes"]["task_code"][MARK] == 1
    assert median["flips"][MARK]["adds"] == median["flips"][MARK]["removes"] == 0
    assert median["swaps"][MARK] < 0.65


def test_gates_are_chosen_on_validation_rows_and_scored_on_test_rows():
    dataset = make_dataset()
    mark = dataset.known[0]
    reversed_at_test = dataclasses.replace(mark, values=np.where(np.arange(ROWS) < 360, mark.values, 1 - mark.values))
    gate = jsonable(analysed(dataclasses.replace(dataset, known=(reversed_at_test,)), runs=1).metrics)["runs"][0][
        "gates"
    ][MARK]
    assert (gate["validation_balanced_accuracy"], gate["balanced_accuracy"]) == (1, 0)


def test_switches_are_ranked_by_recurrence(perfect):
    recurring, lone = perfect["switches"]
    assert [(one["name"], one["found_in"]) for one in (recurring, lone)] == [("switch_0", 3), ("switch_3", 1)]
    assert [(match["name"], match["inverted"]) for match in recurring["matches"]] == [
        ("switch_1", True),
        ("switch_2", False),
    ]
    assert recurring["ties"][MARK]["on_by_level"] == {"no": 0, "yes": 1}
    assert (recurring["flip"]["changes"][MARK], lone["flip"]["changes"][MARK]) == (1, 0)
    assert perfect["runs"][0]["features"]["in_use"] == 3


def test_anchored_switches_are_ranked_by_what_the_model_leans_on_and_axes_are_described():
    metrics, arrays = analysed(make_dataset(), anchored=(1, 0, 0, 0.9), leans_on_hidden=True)
    assert [one.name for one in metrics.switches] == ["switch_3", "switch_0"]
    assert metrics.switches[0].reliance > 0.99 and metrics.switches[1].reliance < 0.3
    (axis,) = metrics.axes
    assert axis.associations["style"].strength > 0.99
    assert np.ptp(arrays["axis_0_ends"].reshape(2, 8, -1) @ patterns(PICTURE)[3], axis=0).min() > 0.5


def test_a_backbones_factors_are_shown_in_the_pictures():
    dataset = make_dataset(InputSpec("backbone", (20,), "float32"))
    pictures = np.zeros((ROWS, 10, 10, 1), np.uint8)
    pictures[:, 2, 3, 0] = 200 * (dataset.inputs @ patterns(dataset.spec)[1] > 0.5)
    metrics, arrays = analysed(dataclasses.replace(dataset, pictures=pictures), runs=1, anchored=(1, 0, 0, 0))
    np.testing.assert_allclose(np.subtract(*arrays["switch_0_means"])[0], pictures.max(0), atol=0.01)
    captions = [
        getattr(b, "caption", "") for s in report.sections("vae", dataset.spec, metrics, arrays) for b in s.blocks
    ]
    assert any("Where switch_0 shows" in caption for caption in captions)
    assert not any("decoded" in caption for caption in captions)


def test_a_switch_that_repeats_another_is_marked_and_not_drawn():
    metrics, arrays = analysed(make_dataset(), echo=True, runs=1)
    repeats = {one.name: one.repeats for one in metrics.switches}
    assert repeats == {"switch_0": None, "switch_3": None, "switch_5": "switch_0"}
    assert {name for name in repeats if f"{name}_real" in arrays} == {"switch_0", "switch_3"}


def test_a_level_flipped_in_only_some_runs_has_no_median():
    dataset = make_dataset()
    hidden = (dataset.inputs.reshape(ROWS, -1) @ patterns(PICTURE)[2]).round()
    column = Variable("c", np.where(hidden, 2.0, np.arange(ROWS) % 2), ("a", "b", "hidden"))
    metrics = jsonable(analysed(dataclasses.replace(dataset, known=(column,))).metrics)
    assert [list(run["flips"]) for run in metrics["runs"]] == [["c=hidden"], [], []]
    assert metrics["median"]["flips"] == {}


def test_missing_features_are_filled_in():
    dataset = make_dataset(TABLE)
    dataset.inputs[::40, 2] = np.nan
    assert analysed(dataset, runs=1).metrics.median.gates[MARK].balanced_accuracy > 0.95


def test_reference_models_are_fitted_once_for_all_methods():
    dataset, samples = make_dataset(TABLE), {}
    analyse(HandMade(dataset, runs=1), dataset, [FOLD], samples)
    first = samples[0]
    analyse(HandMade(dataset, runs=1, gated=False), dataset, [FOLD], samples)
    assert samples[0] is first


CASES = {
    "pictures": (make_dataset(), FOLD, {}, "switch_0 tells <b>mark"),
    "ecg": (make_dataset(InputSpec("array", (30, 12), "float32", LEADS, 100.0)), FOLD, {}, "switch_0 (3 of 3, "),
    "volumes": (make_dataset(InputSpec("nifti", (4, 5, 6, 1), "float32"), known=False), FOLD, {"runs": 1}, "3 of 8"),
    "table": (make_dataset(TABLE, continuous=True), FOLD._replace(tests={}), {}, "swaps keep <b>mark"),
    "no gates": (make_dataset(InputSpec("array", (9, 1), "float32")), FOLD, {"gated": False}, "swaps keep y in 100"),
    "tiny": (make_dataset(), Fold(np.arange(3), np.array([3]), {"test": np.array([4])}), {}, "features are in use"),
}


@pytest.mark.parametrize(("dataset", "fold", "model", "expected"), CASES.values(), ids=CASES)
def test_saved_results_make_a_report(dataset, fold, model, expected, tmp_path):
    analysis = analysed(dataset, fold, **model)
    metrics = analysis.metrics
    np.savez(tmp_path / "arrays.npz", **analysis.arrays)
    arrays = dict(np.load(tmp_path / "arrays.npz", allow_pickle=False))
    sections = report.sections("vae", dataset.spec, metrics, arrays)
    write_page(tmp_path / "report.html", "Report", sections)
    html = (tmp_path / "report.html").read_text()
    assert "<b>mark" not in html
    assert ("no test rows" in html) == (not fold.tests)
    assert ("vae: switches" in html) == model.get("gated", True)
    assert sum(isinstance(block, Figure) for section in sections for block in section.blocks) >= 2
    assert expected in "\n".join(report.summary_lines("vae", metrics))


def test_the_summary_warns_when_the_code_is_nearly_full(perfect):
    assert "--units" not in report.summary_lines("vae", from_json(perfect, Latents))[-1]
    full = json.loads(json.dumps(perfect))
    full["runs"][1]["features"]["nearly_full"] = True
    assert "nearly full in 1 of 3 runs" in report.summary_lines("vae", from_json(full, Latents))[-1]
