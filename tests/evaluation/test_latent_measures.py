import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, matthews_corrcoef, r2_score

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.catalog import load_builtin
from cibp_jax.data.dataset import Fold, Variable
from cibp_jax.evaluation.factor_measures import Association, association
from cibp_jax.evaluation.latents import examples, gates, probes
from cibp_jax.evaluation.latents.sample import sample_fold

SEEDS = given(st.integers(0, 10_000))
QUICK = settings(derandomize=True, deadline=None, max_examples=10)


@QUICK
@SEEDS
def test_the_trigger_is_the_best_gate_by_balanced_accuracy(seed):
    rng = np.random.default_rng(seed)
    values, presence = rng.integers(2, size=(60, 4)), (np.arange(60) < 15).astype(float)
    expected = max(balanced_accuracy_score(presence, gate) for gate in (*values.T, *(1 - values.T)))
    trigger = gates.find_trigger(values, presence)
    assert trigger.validation_accuracy == pytest.approx(expected)
    assert trigger.accuracy(values, presence) == pytest.approx(expected)


@QUICK
@SEEDS
def test_association_and_agreement_match_the_usual_statistics(seed):
    rng = np.random.default_rng(seed)
    gate, other, levels, amount = *rng.integers(2, size=(2, 80)), rng.integers(4, size=80), rng.normal(size=80)
    cramers_v = stats.contingency.association(stats.contingency.crosstab(gate, levels).count)
    assert association(gate, Variable("c", levels * 1.0, tuple("abcde"))).strength == pytest.approx(cramers_v)
    assert association(gate, Variable("c", amount)).strength == pytest.approx(abs(stats.pearsonr(gate, amount)[0]))
    assert gates.agreement(gate[:, None], other[:, None]).item() == pytest.approx(matthews_corrcoef(gate, other))


def test_constant_gates_and_columns_have_no_association():
    constant, varied = np.ones(4), np.array([0.0, 1, 0, 1])
    assert gates.agreement(constant[:, None], constant[:, None]).item() == 0
    assert (
        association(constant, Variable("c", varied))
        == association(varied, Variable("c", constant))
        == Association(None)
    )
    assert gates.find_trigger(varied[:, None], constant) is None


@pytest.mark.parametrize(("used", "full"), [(8, False), (9, True)])
def test_usage_counts_units_whose_code_varies(used, full):
    values = np.random.default_rng(0).integers(2, size=(200, 10)) * (np.arange(10) < used)
    values[0] = 1  # One row in 200 is too few to count.
    values[:, -1] = 1  # Nor does a gate that is always open and says nothing.
    for found in (gates.usage(values, values), gates.usage(values, None)):
        assert (found.in_use, found.nearly_full) == (used, full)


def test_scores_skip_missing_rows():
    truth, guess = np.array([1.0, 2, np.nan, 4]), np.array([1.0, 3, 100, 4])
    assert examples.score(Variable("c", truth), guess) == pytest.approx(r2_score([1, 2, 4], [1, 3, 4]))
    assert examples.score(Variable("c", truth, tuple("abcde")), guess) == pytest.approx(2 / 3)


def test_a_probe_cannot_score_by_memorising():
    rng = np.random.default_rng(0)
    code, truth = rng.normal(size=(400, 150)), Variable("c", rng.integers(2, size=400) * 1.0, ("a", "b"))
    fit, held = truth.take(np.arange(200)), truth.take(np.arange(200, 400))
    assert probes.probe(code[:200], fit, code[:200], fit) > 0.95
    assert probes.probe(code[:200], fit, code[200:], held) < 0.62


def test_the_group_probe_pairs_rows_of_groups_that_have_several():
    groups = np.array([0, 0, 0, 1, 2, 2, 2, 2, 3, 3])
    rows, group = probes.group_probe_rows(groups, np.arange(8), limit=100)
    assert sorted(groups[rows[::2]]) == sorted(groups[rows[1::2]]) == [0, 2, 2]
    assert [group.levels[int(index)] for index in group.values] == [str(name) for name in groups[rows]]
    assert probes.group_probe(np.eye(4)[groups[rows]], group) == 1
    assert probes.group_probe_rows(np.arange(8), np.arange(8), limit=100) is None


def reference_scores(options):
    dataset = load_builtin(options)
    train, val, test = (np.flatnonzero(dataset.split == part) for part in ("train", "val", "test"))
    return sample_fold(dataset, Fold(train, val, {"test": test})).reference_scores


def test_the_reference_models_are_accurate_on_coloured_digits():
    assert min(reference_scores(DataOptions(dataset="colored_digits")).values()) >= 0.97


def test_the_reference_models_are_accurate_on_coloured_mnist(data_dir):
    scores = reference_scores(DataOptions(dataset="colored_mnist", data_dir=str(data_dir)))
    assert scores["digit"] >= 0.97
    assert min(scores["color"], scores["colored"]) >= 0.999


def test_columns_beyond_the_limits_are_named():
    dataset = load_builtin(DataOptions(dataset="colored_digits"))
    wide = Variable("wide", np.zeros(len(dataset)), tuple(map(str, range(examples.MAX_LEVELS + 1))))
    many = [Variable(f"c{index}", np.zeros(len(dataset))) for index in range(examples.MAX_COLUMNS + 1)]
    kept, left_out = examples.studied_columns(dataclasses.replace(dataset, known=(wide, dataset.label, *many)))
    assert (len(kept), left_out) == (examples.MAX_COLUMNS, ["wide", many[-1].name])
