"""The held-out rows and judges of one fold, which all its runs and methods share."""

from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.evaluation.latents.examples import Examples, chance, row_limit, score, take_examples
from cibp_jax.evaluation.latents.judges import Judges, fit_judges
from cibp_jax.evaluation.latents.probes import group_probe_rows

JUDGE_ROWS = 2500
HELD_OUT_ROWS = 2000  # Of validation rows, and of test rows.


class Bench(NamedTuple):
    val: Examples  # Units are chosen on these,
    test: Examples  # and scored on these. They are the validation rows again if the fold has no test rows.
    probe_fit: Examples  # The validation rows, then training rows if those are few.
    group_inputs: np.ndarray | None
    group: Variable | None
    judges: Judges
    summary: dict[str, Any]  # Row counts, and the judges' own scores on real test rows.


def make_bench(dataset: Dataset, fold: Fold) -> Bench:
    train = take_examples(dataset, fold.train, JUDGE_ROWS)
    val = take_examples(dataset, fold.val, HELD_OUT_ROWS)
    test = take_examples(dataset, next(iter(fold.tests.values())), HELD_OUT_ROWS) if fold.tests else val
    limit = row_limit(dataset, HELD_OUT_ROWS)
    probe_fit = _joined(val, train.head(limit - len(val.inputs)))
    grouped = group_probe_rows(dataset.groups, fold.train, limit)
    group_inputs, group = (np.asarray(dataset.inputs[grouped[0]]), grouped[1]) if grouped else (None, None)
    judges = fit_judges(train, val)
    verdicts = judges(test.inputs)
    summary = {
        "scored_on": next(iter(fold.tests), "val"),
        "rows": {"judge": len(train.inputs), "val": len(val.inputs), "test": len(test.inputs)},
        "judges": {
            truth.name: score(truth, verdicts[truth.name]) for truth in test.variables if truth.name in verdicts
        },
        "chance": {truth.name: chance(truth) for truth in test.variables},
        "group_chance": chance(group) if group else None,
    }
    return Bench(val, test, probe_fit, group_inputs, group, judges, summary)


def _joined(first: Examples, second: Examples) -> Examples:
    label, *columns = (
        Variable(one.name, np.concatenate([one.values, other.values]), one.levels)
        for one, other in zip(first.variables, second.variables, strict=True)
    )
    return Examples(np.concatenate([first.inputs, second.inputs]), label, tuple(columns))
