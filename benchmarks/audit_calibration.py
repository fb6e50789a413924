"""False alarms and power of the audit's test at the 5% level, by simulation, and the time that an audit takes.

python benchmarks/audit_calibration.py [--simulations=1000] [--only=TEXT] [--parts=null,power,pairs,speed]
"""

import argparse
import itertools
import resource
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.audit import Audited, run_audit
from cibp_jax.evaluation.independence import independence_test
from cibp_jax.evaluation.interactions import interaction_test
from cibp_jax.evaluation.strata import as_matrix, as_variable

ROWS = 400


def independent_rows(rng, effect=lambda z, y: 0, noise=1.0, shift=1.0, rows=ROWS):
    y = rng.integers(2, size=rows)
    z = shift * y + rng.normal(size=rows)
    return y + effect(z, y) + noise * rng.normal(size=rows), z, y, None


def patients(rng, sizes, *, label_varies=False, confounder_varies=False, continuous=False, effect=0.0):
    """The prediction and the confounder each have a patient's own offset, and a drift over the patient's visits."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    visit = (np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) / np.repeat(sizes, sizes)

    def each_patient():
        return rng.normal(size=len(sizes))[groups]

    def each_row():
        return each_patient() * visit + 0.5 * rng.normal(size=len(groups))

    severity = each_patient()
    y = severity + label_varies * each_row()
    y = y if continuous else (y > 0).astype(int)
    z = (severity if label_varies else y) + each_patient() + confounder_varies * each_row()
    return y + effect * z + each_patient() + each_row(), z, y, groups


def ten_rows(rng, count=40, **options):
    return patients(rng, np.full(count, 10), **options)


def unequal(rng, **options):
    return patients(rng, np.ceil(rng.lognormal(1.2, 1.2, 60)).astype(int), **options)


def size_follows_site(rng):
    """One site records each patient once and the other twenty times, so their patients' means differ in variance."""
    site = (rng.random(80) < 0.25).astype(int)
    y = (rng.random(80) < 0.3 + 0.4 * site).astype(int)
    groups = np.repeat(np.arange(80), np.where(site, 1, 20))
    return y[groups] + 0.3 * rng.normal(size=80)[groups] + rng.normal(size=len(groups)), site[groups], y[groups], groups


def linked_label(rng, link=lambda y: y, draw=lambda rng: rng.normal(size=ROWS), noise=0.3):
    y = draw(rng)
    return link(y) + noise * rng.normal(size=len(y)), link(y) + noise * rng.normal(size=len(y)), y, None


def label_sets_site(rng):
    y = rng.normal(size=ROWS)
    return np.tanh(2 * y) + 0.2 * rng.normal(size=ROWS), y + 0.3 * rng.normal(size=ROWS) > 0, y, None


def many_sites(rng, rows_each=1, site_varies=False, rows=ROWS):
    """Class predictions that are seldom wrong against sites that are mostly rare: both sides are very skewed."""
    groups = np.repeat(np.arange(rows // min(rows_each, 4)), rows_each)
    y = rng.integers(2, size=groups[-1] + 1)[groups]
    site = np.minimum(rng.geometric(0.08, len(groups)) + 3 * y, 50) - 1
    site = site if site_varies else site[groups * rows_each]
    wrong = rng.normal(size=groups[-1] + 1)[groups] + rng.normal(size=len(groups)) > 2
    return y ^ wrong, Variable("site", site.astype(float), tuple(map(str, range(50)))), y, groups


def embedding(rng, effect=0.0, columns=32):
    y = rng.integers(5, size=ROWS)
    z = y + rng.normal(size=ROWS)
    features = rng.normal(size=(5, columns))[y] + rng.normal(size=(ROWS, columns))
    features[:, 0] += effect * z
    return features, z, y, None


NULLS = {
    "independent rows": independent_rows,
    "independent rows, n = 40": partial(independent_rows, rows=40),
    "ten rows per patient": ten_rows,
    "ten rows per patient, 12 patients": partial(ten_rows, count=12),
    "ten rows per patient, confounder varies": partial(ten_rows, confounder_varies=True),
    "ten rows per patient, label varies": partial(ten_rows, label_varies=True),
    "ten rows per patient, continuous label": partial(ten_rows, continuous=True),
    "unequal patients": unequal,
    "unequal patients, both vary": partial(unequal, label_varies=True, confounder_varies=True),
    "unequal patients, continuous label varies": partial(unequal, label_varies=True, continuous=True),
    "unequal patients, size follows site": size_follows_site,
    "continuous label, r = 0.96": linked_label,
    "continuous label, sine link": partial(linked_label, link=lambda y: 2 * np.sin(2 * y)),
    "continuous label, skewed, log link": partial(
        linked_label, link=np.log, draw=lambda rng: rng.lognormal(size=ROWS), noise=0.2
    ),
    "continuous label sets the site": label_sets_site,
    "50 sites, class predictions": many_sites,
    "50 sites, class predictions, patients": partial(many_sites, rows_each=5),
    "50 sites, class predictions, site varies": partial(many_sites, rows_each=5, site_varies=True),
    "32-column embedding, 5 classes": embedding,
    "96-column embedding, 5 classes": partial(embedding, columns=96),
    "independent rows, n = 2,500": partial(independent_rows, rows=2500),
    "50 sites, class predictions, n = 2,500": partial(many_sites, rows=2500),
}
EFFECTS = {
    "y + z² + 0.3·noise": partial(independent_rows, effect=lambda z, y: z**2, noise=0.3, shift=0),
    "y + 0.2·z² + noise": partial(independent_rows, effect=lambda z, y: 0.2 * z**2, shift=0),
    **{
        f"y + {slope}·z + noise": partial(independent_rows, effect=lambda z, y, slope=slope: slope * z)
        for slope in (0.05, 0.1, 0.15, 0.2)
    },
    "y + 0.04·z + noise, n = 2,500": partial(independent_rows, effect=lambda z, y: 0.04 * z, rows=2500),
    "slopes of ±0.25 in the two classes": partial(independent_rows, effect=lambda z, y: (y - 0.5) * z / 2),
    "32-column embedding, 0.4·z in one": partial(embedding, effect=0.4),
}


def three_confounders(rng, effect=lambda age, sex, site, y: 0, *, sites=6, visits=1, output=lambda score: score):
    """Age, sex and site, each associated with the label and with one another."""
    count = ROWS if visits == 1 else 100
    y = rng.integers(2, size=count)
    site = np.minimum(rng.geometric(2 / sites, count) + y * rng.integers(2, size=count), sites) - 1
    sex = (rng.random(count) < 0.3 + 0.2 * y + 0.2 * (site % 2)).astype(int)
    age = y + 0.5 * sex + 0.5 * (site % 3) + rng.normal(size=count)
    groups = np.repeat(np.arange(count), visits)
    noise = rng.normal(size=count)[groups] + (visits > 1) * rng.normal(size=len(groups))
    score = (2 * y - 1 + effect(age, sex, site, y))[groups] + noise
    site = Variable("site", site[groups].astype(float), tuple(map(str, range(sites))))
    confounders = [as_variable(age[groups], "age"), as_variable(sex[groups], "sex"), site]
    return as_matrix(output(score)), confounders, as_variable(y[groups]), groups


def _probability(score):
    return 1 / (1 + np.exp(-2 * score))


NO_DEPENDENCE = {
    "nothing": three_confounders,
    "nothing, four rows per patient": partial(three_confounders, visits=4),
    "nothing, 30 sites, class predictions": partial(three_confounders, sites=30, output=lambda score: score > 0),
}
PAIRS = {
    "age², as a probability": partial(three_confounders, effect=lambda age, *_: age**2 / 2 - 1, output=_probability),
    "site, 30 sites, as a probability": partial(
        three_confounders, effect=lambda age, sex, site, y: site % 3 - 1, sites=30, output=_probability
    ),
    "age + sex + site": partial(three_confounders, effect=lambda age, sex, site, y: age + sex + site % 2),
    "age + sex + site, four rows per patient": partial(
        three_confounders, effect=lambda age, sex, site, y: age + sex + site % 2, visits=4
    ),
    "0.5·age × sex": partial(three_confounders, effect=lambda age, sex, *_: 0.5 * age * sex),
}


def any_alarm(data, permutations, seed):
    """Whether a whole audit reports any dependence, of a confounder or of a pair."""
    columns, confounders, label, groups = data
    found = run_audit(
        Audited(columns, score=columns[:, 0]), label, confounders, groups, permutations=permutations, seed=seed
    )
    return any(finding.detected for finding in found.confounders.values())


def pair_alarm(data, permutations, seed):
    """Whether any pair is significant when the pairs are given the whole 5% between them."""
    columns, confounders, label, groups = data
    pairs = list(itertools.combinations(confounders, 2))
    return any(interaction_test(columns, *pair, label, groups, seed=seed) <= 0.05 / len(pairs) for pair in pairs)


def alarm_rate(alarm, scenario, simulations, permutations):
    return np.mean(
        [alarm(scenario(np.random.default_rng([1, seed])), permutations, seed) for seed in range(simulations)]
    )


def partial_correlation_p(prediction, z, y, groups):
    """The t test of the linear partial correlation, which assumes independent rows. NaN where it does not apply."""
    if np.ndim(prediction) > 1 or isinstance(z, Variable):
        return np.nan
    design = np.column_stack([np.ones(len(y)), y])
    both = np.column_stack([prediction, z])
    r = np.corrcoef((both - design @ np.linalg.lstsq(design, both)[0]).T)[0, 1]
    return 2 * stats.t.sf(abs(r) * np.sqrt((len(y) - 3) / (1 - r**2)), len(y) - 3)


def rejection_rates(scenario, simulations, permutations):
    p_values = []
    for seed in range(simulations):
        data = scenario(np.random.default_rng([1, seed]))
        ours = independence_test(*data, permutations=permutations, seed=seed).p_value
        p_values.append((ours, partial_correlation_p(*data)))
    return [np.nan if np.isnan(column).all() else np.mean(column <= 0.05) for column in np.transpose(p_values)]


def time_audits():
    from cibp_jax.api.audit import audit

    for rows in (200, 1000, 100_000, 1_000_000):  # The first pays for the imports.
        rng = np.random.default_rng(0)
        score, age, y, _ = independent_rows(rng, lambda z, y: z / 2, rows=rows)
        sex, site = rng.choice(["f", "m"], rows), rng.choice(list("ABCDEFGH"), rows)
        table = pd.DataFrame({"score": score, "age": age, "sex": sex, "site": site, "y": y})
        start = time.process_time()
        audit(table, label="y", prediction="score", confounders=["age", "sex", "site"])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"audit of {rows:,} rows: {time.process_time() - start:.2f} CPU s, peak memory {peak:,.0f} MiB")


def time_intervals(rows=1000):
    """Why `scores` does not call scikit-learn's metrics for each resample."""
    from sklearn import metrics

    from cibp_jax.evaluation.scores import RESAMPLES, Predictions, scores_with_intervals

    rng = np.random.default_rng(0)
    score, _, y, _ = independent_rows(rng, rows=rows)
    start = time.process_time()
    scores_with_intervals(as_variable(y), Predictions(score > 0.5, np.column_stack([-score, score])))
    ours = time.process_time() - start
    for picks in rng.integers(rows, size=(RESAMPLES, rows)):
        metrics.balanced_accuracy_score(y[picks], score[picks] > 0.5)
        metrics.precision_recall_fscore_support(y[picks], score[picks] > 0.5, average="binary")
        metrics.roc_auc_score(y[picks], score[picks])
    print(f"intervals on {rows:,} rows: {ours:.3f} CPU s; by scikit-learn {time.process_time() - start - ours:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--permutations", type=int, default=1000)
    parser.add_argument("--only", default="", help="Run the scenarios whose name contains this.")
    parser.add_argument("--parts", default="null,power,pairs,speed")
    flags = parser.parse_args()
    for part, title, scenarios in (("null", "No dependence", NULLS), ("power", "Dependence", EFFECTS)):
        if part in flags.parts:
            print(f"\n| {title} | Audit | Partial correlation |\n|---|---|---|")
            for name in (name for name in scenarios if flags.only in name):
                rates = rejection_rates(scenarios[name], flags.simulations, flags.permutations)
                print(f"| {name} |", *("– |" if np.isnan(rate) else f"{rate:.1%} |" for rate in rates), flush=True)
    for alarm, title, scenarios in ((any_alarm, "Any alarm", NO_DEPENDENCE), (pair_alarm, "A pair is reported", PAIRS)):
        if "pairs" in flags.parts:
            print(f"\n| The output depends on | {title} |\n|---|---|")
            for name in (name for name in scenarios if flags.only in name):
                rate = alarm_rate(alarm, scenarios[name], flags.simulations, flags.permutations)
                print(f"| {name} | {rate:.1%} |", flush=True)
    if "speed" in flags.parts:
        time_intervals()
        time_audits()


if __name__ == "__main__":
    main()
