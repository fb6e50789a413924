"""The examples that the report draws. They are the first test rows that fit each figure, not the best-looking."""

import numpy as np

from cibp_jax.evaluation.latents import gates as gating
from cibp_jax.evaluation.latents.findings import Axis, Switch
from cibp_jax.evaluation.latents.study import WORTH_FLIPPING, Study
from cibp_jax.evaluation.portraits import portray, thinned

_SWAP_DONORS = 6
_TRIGGERS = 4
_AVERAGED = 200
_PORTRAYED = 1000


def gallery(study: Study, switches: list[Switch]) -> dict[str, np.ndarray]:
    """Arrays by name. Those of examples are (figure rows, figure columns, *shape)."""
    test = study.sample.test
    rows = _spread_over(test.label.values if test.label.categorical else None, len(test.inputs), _shown(study))
    grids = {"reconstructions": np.stack([test.inputs[rows], study.reconstruct(rows)]), **_swaps(study, rows)}
    shown = _best_triggers(study)
    for number, (factor, trigger) in enumerate(shown.items()):
        presence = factor.presence(test.columns)
        having, lacking = (np.flatnonzero(presence == state)[: _shown(study) // 2] for state in (1, 0))
        both = np.concatenate([having, lacking])
        if len(having) and len(lacking):
            versions = test.inputs[both], study.reconstruct(both), study.reconstruct(both, flip=trigger.unit)
            grids[f"trigger_{number}"] = np.stack(versions)[:, _alternately(len(having), len(lacking))]
    for switch in switches:
        if switch.flip:
            grids |= _switch(study, switch.unit)
    arrays = {name: thinned(grid) for name, grid in grids.items()}
    arrays["trigger_factors"] = np.array([factor.name for factor in shown], str)
    if test.inputs.ndim == 2:  # The columns of a table are drawn in standard deviations.
        fit = study.sample.probe_fit.inputs.astype(float)
        arrays |= {"feature_mean": fit.mean(0), "feature_spread": fit.std(0)}
    if study.has_gates:
        arrays |= _gate_rates(study)
    return arrays


def _shown(study: Study) -> int:
    """Examples across a figure. A volume takes the room of three pictures."""
    return 4 if study.sample.test.inputs.ndim > 4 else 10


def _spread_over(classes: np.ndarray | None, rows: int, count: int) -> np.ndarray:
    """The first row of each class, then the second of each, and so on."""
    if classes is None:
        return np.arange(min(rows, count))
    order = np.argsort(classes, kind="stable")
    turn = np.arange(rows) - np.searchsorted(classes[order], classes[order])
    return order[np.argsort(turn, kind="stable")][:count]


def _alternately(first: int, second: int) -> np.ndarray:
    """An order for two lists, laid end to end, that takes from each in turn for as long as both last."""
    pairs = np.arange(min(first, second))
    return np.stack([pairs, first + pairs], axis=1).ravel()


def _swaps(study: Study, task_rows: np.ndarray) -> dict[str, np.ndarray]:
    test = study.sample.test
    # Donors that differ in a known column, and from the first example, show what the confounder code carries.
    levels = next((column.values for column in test.columns if column.categorical), np.zeros(len(test.inputs)))
    others = np.setdiff1d(np.arange(len(levels)), task_rows) if len(levels) > len(task_rows) else task_rows
    classes = np.where(levels[others] == levels[task_rows[0]], np.inf, np.nan_to_num(levels[others], nan=np.inf))
    donors = others[_spread_over(classes, len(others), _SWAP_DONORS)]
    grid = study.swap(np.tile(task_rows, len(donors)), np.repeat(donors, len(task_rows)))
    pair = np.array([task_rows[0], donors[0]])
    return {
        "swap_grid": grid.reshape(len(donors), len(task_rows), *grid.shape[1:]),
        "swap_donors": test.inputs[donors][:, None],
        "swap_pair": np.stack([study.reconstruct(pair), study.swap(pair, pair[::-1])]),
    }


def _best_triggers(study: Study) -> dict[gating.Factor, gating.Trigger]:
    """The best few on validation rows, each gate once, and two-level columns before single levels."""
    shown: dict[gating.Factor, gating.Trigger] = {}
    ranked = sorted(study.triggers().items(), key=lambda pair: (-pair[1].validation_accuracy, pair[0].name))
    for factor, trigger in sorted(ranked, key=lambda pair: pair[0].name != pair[0].column):
        is_new = trigger.unit not in {other.unit for other in shown.values()}
        # A rare level can match some gate by luck on validation rows.
        holds = min(trigger.validation_accuracy, study.held_out_accuracy(factor, trigger) or 0) >= WORTH_FLIPPING
        if is_new and len(shown) < _TRIGGERS and (holds or not shown):
            shown[factor] = trigger
    return shown


def _switch(study: Study, unit: int) -> dict[str, np.ndarray]:
    """Row 0 of each grid has the gate on and row 1 has it off."""
    gate, inputs = study.codes["gates"][:, unit] > 0, study.sample.test.inputs
    rows = np.arange(min(_AVERAGED, len(study.edited.inputs)))
    plain, flipped = study.reconstruct(rows), study.reconstruct(rows, flip=unit)
    is_on = gate[rows].reshape(-1, *[1] * (inputs.ndim - 1))
    decoded = np.stack([np.where(is_on, plain, flipped), np.where(is_on, flipped, plain)])
    count = min(_shown(study) // 2, gate.sum(), (~gate).sum())
    name = gating.switch_name(unit)
    return {
        f"{name}_real": np.stack([inputs[np.flatnonzero(state)[:count]] for state in (gate, ~gate)]),
        f"{name}_decoded": decoded[:, : _shown(study) // 2],
        f"{name}_mean": decoded.mean(1, keepdims=True),
    }


def _gate_rates(study: Study) -> dict[str, np.ndarray]:
    """How often each gate is open: in all rows, then in the rows of each level of each categorical column."""
    gates = study.codes["gates"]
    rates = {"all rows": gates.mean(0, float)}
    for column in (*study.sample.test.columns, study.sample.test.label):
        rates |= {f"{column.name} = {level}": rate for level, rate in gating.means_by_level(gates, column).items()}
    return {"gate_rates": np.array(list(rates.values())), "gate_rate_groups": np.array(list(rates), str)}


def portraits(
    study: Study, switches: list[Switch], axes: list[Axis], pictures: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The parts of each drawn factor's `Portrait`, by name. `pictures` are the dataset's, if a backbone read them."""
    test, codes = study.sample.test, study.codes
    test = test.head(_PORTRAYED if pictures is None else int(np.clip(2**26 // pictures[0].size, 32, _PORTRAYED)))
    examples = test.inputs if pictures is None else np.asarray(pictures[test.rows])
    drawn = {one.name: (codes["gate_logits"][:, one.unit], True) for one in switches if one.flip}
    drawn |= {one.name: (codes["axes"][:, one.unit], False) for one in axes}
    arrays: dict[str, np.ndarray] = {}
    for name, (scores, is_switch) in drawn.items():
        if portrait := portray(scores[: len(examples)], is_switch, test.inputs, examples, test.label):
            arrays |= {f"{name}_{part}": grid for part, grid in portrait._asdict().items()}
    return arrays
