"""False alarms and power of the audit's test at the 5% level, by simulation, and the time that an audit takes.

python benchmarks/audit_calibration.py [--simulations=1000] [--only=TEXT] [--parts=null,power,speed]
"""

import argparse
import resource
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.independence import independence_test

ROWS = 400


def independent_rows(rng, effect=lambda z, y: 0, noise=1.0, tie=1.0, rows=ROWS):
    y = rng.integers(2, size=rows)
    z = tie * y + rng.normal(size=rows)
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


def tied_label(rng, link=lambda y: y, draw=lambda rng: rng.normal(size=ROWS), noise=0.3):
    y = draw(rng)
    return link(y) + noise * rng.normal(size=len(y)), link(y) + noise * rng.normal(size=len(y)), y, None


def label_sets_site(rng):
    y = rng.normal(size=ROWS)
    return np.tanh(2 * y) + 0.2 * rng.normal(size=ROWS), y + 0.3 * rng.normal(size=ROWS) > 0, y, None


def many_sites(rng, rows_each=1, site_varies=False):
    """Class predictions that are seldom wrong against sites that are mostly rare: both sides are very skewed."""
    groups = np.repeat(np.arange(ROWS // min(rows_each, 4)), rows_each)
    y = rng.integers(2, size=groups[-1] + 1)[groups]
    site = np.minimum(rng.geometric(0.08, len(groups)) + 3 * y, 50) - 1
    site = site if site_varies else site[groups * rows_each]
    wrong = rng.normal(size=groups[-1] + 1)[groups] + rng.normal(size=len(groups)) > 2
    return y ^ wrong, Variable("site", site.astype(float), tuple(map(str, range(50)))), y, groups


def embedding(rng, effect=0.0):
    y = rng.integers(5, size=ROWS)
    z = y + rng.normal(size=ROWS)
    features = rng.normal(size=(5, 32))[y] + rng.normal(size=(ROWS, 32))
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
    "continuous label, r = 0.96": tied_label,
    "continuous label, sine link": partial(tied_label, link=lambda y: 2 * np.sin(2 * y)),
    "continuous label, skewed, log link": partial(
        tied_label, link=np.log, draw=lambda rng: rng.lognormal(size=ROWS), noise=0.2
    ),
    "continuous label sets the site": label_sets_site,
    "50 sites, class predictions": many_sites,
    "50 sites, class predictions, patients": partial(many_sites, rows_each=5),
    "50 sites, class predictions, site varies": partial(many_sites, rows_each=5, site_varies=True),
    "32-column embedding, 5 classes": embedding,
}
EFFECTS = {
    "y + z² + 0.3·noise": partial(independent_rows, effect=lambda z, y: z**2, noise=0.3, tie=0),
    "y + 0.2·z² + noise": partial(independent_rows, effect=lambda z, y: 0.2 * z**2, tie=0),
    **{
        f"y + {slope}·z + noise": partial(independent_rows, effect=lambda z, y, slope=slope: slope * z)
        for slope in (0.05, 0.1, 0.15, 0.2)
    },
    "slopes of ±0.25 in the two classes": partial(independent_rows, effect=lambda z, y: (y - 0.5) * z / 2),
    "32-column embedding, 0.4·z in one": partial(embedding, effect=0.4),
}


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

    for rows in (2000, 2000, 100_000):  # The first pays for the imports.
        prediction, z, y, _ = independent_rows(np.random.default_rng(0), rows=rows)
        table = pd.DataFrame({"score": prediction, "z": z, "y": y})
        start = time.perf_counter()
        audit(table, label="y", prediction="score", confounders=["z"], permutations=1000)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"audit of {rows:,} rows: {time.perf_counter() - start:.2f} s, peak memory {peak:,.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--permutations", type=int, default=1000)
    parser.add_argument("--only", default="", help="Run the scenarios whose name contains this.")
    parser.add_argument("--parts", default="null,power,speed")
    flags = parser.parse_args()
    for part, title, scenarios in (("null", "No dependence", NULLS), ("power", "Dependence", EFFECTS)):
        if part in flags.parts:
            print(f"\n| {title} | Audit | Partial correlation |\n|---|---|---|")
            for name in (name for name in scenarios if flags.only in name):
                rates = rejection_rates(scenarios[name], flags.simulations, flags.permutations)
                print(f"| {name} |", *("– |" if np.isnan(rate) else f"{rate:.1%} |" for rate in rates), flush=True)
    if "speed" in flags.parts:
        time_audits()


if __name__ == "__main__":
    main()
