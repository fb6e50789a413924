"""Inputs on which an audit could give a confident wrong answer."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from cibp_jax.api.audit import audit
from cibp_jax.api.audited import read_audited
from cibp_jax.config.audit import AuditOptions
from cibp_jax.data.columns import read_variable
from cibp_jax.data.table import read_table
from cibp_jax.errors import UserError
from cibp_jax.evaluation.scores import scores

ROWS = 240


def cohort(seed=0):
    rng = np.random.default_rng(seed)
    y, noise = rng.integers(2, size=ROWS), rng.normal(size=ROWS)
    age = 55 + 8 * y + 8 * rng.normal(size=ROWS)
    columns = {"subject_id": 1000 + np.arange(ROWS), "y": y, "dx": np.where(y, "MCI", "control"), "age": age}
    columns |= {"sex": rng.choice(["f", "m"], ROWS), "ward": rng.choice(["a", "b"], ROWS), "noise": noise}
    return pd.DataFrame(columns | {"score": 1 / (1 + np.exp(1 - 2 * y - (age - 59) / 8 - noise / 2))})


@pytest.fixture
def table():
    return cohort()


def run(table, **flags):
    return audit(table, **{"label": "y", "prediction": "score", "confounders": "age", "permutations": 199} | flags)


def scored(table, prediction, **flags):
    """The scores of a prediction as the audit reads it."""
    options = AuditOptions.pick({"table": table, "label": "y", "prediction": prediction} | flags)
    frame = read_table(table)
    audited, label, _ = read_audited(frame, read_variable(frame, options.label, options), options)
    return scores(label, audited.predictions)


def test_predictions_are_paired_with_rows_by_identity(table, tmp_path):
    shuffled, rest = table.sample(frac=1, random_state=0), table.drop(columns="score")
    shuffled[["subject_id", "y", "score"]].assign(fold=1).to_csv(tmp_path / "p.csv", index=False)
    named = {"subject_id": "scan"}
    found = [
        scored(table, shuffled.score),
        scored(table, shuffled.score, id="subject_id"),
        scored(rest, tmp_path / "p.csv"),
        scored(rest, shuffled.set_index("subject_id").score),
        scored(rest, shuffled[["subject_id", "y", "score"]].rename(columns={"y": "truth"})),
        scored(rest.rename(columns=named), shuffled[["subject_id", "score"]].rename(columns=named), id="scan"),
    ]
    assert [each["auc"] for each in found] == pytest.approx([roc_auc_score(table.y, table.score)] * len(found))


def test_rows_that_may_not_match_are_refused(table):
    shuffled = table.sample(frac=1, random_state=0)
    with pytest.raises(UserError, match="default index"):
        scored(shuffled, table.score)
    with pytest.raises(UserError, match="rows do not match"):
        scored(table, pd.DataFrame({"y": 1 - table.y, "p": table.score}))


def test_the_classes_that_predict_decided_are_the_ones_scored(table):
    called = (table.score > 0.2).astype(int)
    output = table[["subject_id", "y"]].assign(fold=0, prediction=called, p_0=1 - table.score, p_1=table.score)
    for source, positive in [(output, None), (output, "0"), (output.drop(columns="p_0"), None)]:
        found = scored(table, source, positive=positive)
        assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(table.y, called))
    amounts = table[["subject_id", "age"]].assign(fold=0, prediction=table.age + 2)
    assert scored(table, amounts, label="age")["mae"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("name", "of_class"),
    [("pred_seed_0", 1), ("fold_0", 1), ("p_fold_0", 1), ("score_0", 1), ("0", 1), ("p_0", 0), ("prob_0", 0)],
)
def test_a_number_in_a_name_is_not_always_a_class(table, name, of_class):
    table[name] = table.score if of_class else 1 - table.score
    assert scored(table, name)["auc"] == pytest.approx(roc_auc_score(table.y, table.score))


@pytest.mark.parametrize(("name", "of_class"), [("p_0", 1), ("pred_seed_0", 0)])
def test_a_model_that_is_worse_than_chance_is_not_turned_round(table, name, of_class):
    table[name] = table.score if of_class else 1 - table.score
    assert scored(table, name)["auc"] == pytest.approx(1 - roc_auc_score(table.y, table.score))


def test_probabilities_are_paired_with_their_own_classes(table):
    both, expected = np.column_stack([table.score, 1 - table.score]), roc_auc_score(table.y, table.score)
    partly_named = pd.DataFrame(both[:, ::-1], columns=["p_other", "p_MCI"])
    for source, flags in [(both, {}), (partly_named, {}), (both[:, ::-1], {"classes": "control,MCI"})]:
        assert scored(table, source, label="dx", **flags)["auc"] == pytest.approx(expected)
    with pytest.raises(UserError, match=r"in the order control,MCI.*--classes"):
        scored(table, both[:, ::-1], label="dx")
    table["stage"] = np.array(["early", "Late", "none"])[np.arange(ROWS) % 3]
    in_sorted_order = 0.1 + 0.7 * (table.stage.to_numpy()[:, None] == np.unique(table.stage.to_numpy(str)))
    assert scored(table, in_sorted_order, label="stage")["accuracy"] == 1


def test_an_audit_writes_over_nothing_but_an_audit(table, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    for name in ("linked", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "linked/audit.json").symlink_to(tmp_path / "t.csv")
    (tmp_path / "other/audit.json").write_text('{"mine": 1}')
    for workdir in ("linked", "absent/../other"):
        with pytest.raises(UserError, match="overwrite"):
            run(tmp_path / "t.csv", workdir=tmp_path / workdir)


def test_a_strict_significance_gets_the_draws_that_it_needs(table):
    assert run(table, significance=0.0005).findings.confounders["age"].detected


@pytest.mark.parametrize(
    ("change", "flags", "reason"),
    [
        ({"site": np.arange(ROWS) % 24}, {"confounders": "site", "group": "site"}, "lies in one group"),
        ({"home": np.arange(ROWS) % 4}, {"group": "home"}, "only 4 independent groups"),
        ({"score": 0.3}, {}, "same in every row"),
        ({"age": lambda t: t.age + 100 * t.y, "score": lambda t: t.y + 0.0}, {}, "cannot be separated"),
    ],
)
def test_what_could_not_be_tested_is_not_cleared(table, change, flags, reason):
    result = run(table.assign(**change), **flags)
    assert all(map(math.isnan, result.p_values.values()))
    assert "no dependence" not in str(result)
    assert reason in result.findings.verdicts[0]


@pytest.mark.parametrize("pair", [("sex", "ward"), ("age", "sex"), ("age", "dose")])
def test_confounders_that_act_only_together(table, pair):
    table = table.assign(age=np.random.default_rng(1).normal(size=ROWS), dose=np.sin(np.arange(ROWS)))
    first, second = (table[name].map({"f": -1, "m": 1, "a": -1, "b": 1}).fillna(table[name]) for name in pair)
    result = run(table.assign(score=table.y + (first * second).astype(float) + table.noise), confounders=pair).findings
    assert result.interactions[0].detected
    assert all(finding.detected and "no dependence" not in finding.verdict for finding in result.confounders.values())


@pytest.mark.parametrize(
    ("effect", "words"),
    [(lambda z: (z + 0.5) ** 2, "dips where"), (lambda z: -(z**2), "peaks where"), (lambda z: 3.0 * (z > 1), "higher")],
)
def test_a_curve_is_not_described_as_a_line(table, effect, words):
    z = np.random.default_rng(1).normal(size=ROWS)
    (verdict,) = run(table.assign(age=z, score=table.y + effect(z) + table.noise / 4)).findings.verdicts
    assert words in verdict
    assert "For each unit" not in verdict


@settings(derandomize=True, deadline=None, max_examples=3)
@given(st.integers(1, 1000), st.sampled_from([1e-6, 12, 1e7]), st.sampled_from([None, "home"]))
def test_effect_sizes_do_not_change_with_row_order_column_order_or_units(seed, unit, group):
    def sizes(result, unit):
        age, sex = (result.findings.confounders[name] for name in ("age", "sex"))
        scores = [result.findings.scores, age.matched.scores, age.baseline, result.findings.together.matched.scores]
        return [
            *(age.slope.value * unit, age.slope.low * unit, age.partial_correlation.value, age.dcor2, sex.dcor2),
            *(shift.value for shift in (*age.profile, *sex.profile)),
            *(each["balanced_accuracy"].value for each in scores),
            *(age.p_value, sex.p_value, result.findings.interactions[0].p_value),
        ]

    table = cohort(seed).assign(home=np.arange(ROWS) // 3)
    changed = table.sample(frac=1, random_state=seed).iloc[:, ::-1].assign(age=lambda t: (t.age + 40) * unit)
    before = sizes(run(table, confounders="age,sex", group=group), 1)
    assert sizes(run(changed, confounders="sex,age", group=group), unit) == pytest.approx(before, rel=1e-6)


def test_an_embeddings_effect_sizes_do_not_change_with_the_order_of_its_columns(table):
    embedding = table[["score", "noise"]].to_numpy() @ np.random.default_rng(0).normal(size=(2, 5))
    before, after = (
        run(table, prediction=each).findings.confounders["age"] for each in (embedding, embedding[:, ::-1])
    )
    assert (after.dcor2, after.probe.loss) == pytest.approx((before.dcor2, before.probe.loss))
