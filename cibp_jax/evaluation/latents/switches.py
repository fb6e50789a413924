"""Ranks the switches and axes of one run, by how much they look like shortcuts. The ranking uses no known column."""

from collections.abc import Mapping

import numpy as np

from cibp_jax.evaluation.factor_measures import Association, association, ranking, wholes
from cibp_jax.evaluation.latents import gates as gating
from cibp_jax.evaluation.latents.examples import share
from cibp_jax.evaluation.latents.findings import Axis, FlipEffects, Match, Switch
from cibp_jax.evaluation.latents.study import Study

SAME_GATE = 0.8  # The least absolute correlation at which two runs' gates count as one.
LISTED = 12
DESCRIBED = 5  # The first few are flipped and drawn too, unless they repeat a higher one.
_TIER = 3  # More than association and reliance together.


def rank_switches(study: Study, peers: Mapping[int, Study]) -> list[Switch]:
    """The varying gates of `study`. `peers` are other runs of the same fold, by run index.

    Anchored switches come first, then those that most seeds found, then the rest. Within each, the order is by
    association with the label plus reliance, and a switch stands before its subtypes. Test rows play no part in it.
    """
    if not study.has_gates:
        return []
    units = gating.varying_units(study.val_gates)
    on_val = {index: gating.agreement(study.val_gates[:, units], peer.val_gates) for index, peer in peers.items()}
    nearest = np.array([np.abs(matrix).max(1) for matrix in on_val.values()]).reshape(len(peers), len(units))
    stability = np.pad(study.model.switch_stability, (0, study.val_gates.shape[1]))[units]
    recurs = 2 * (1 + (nearest >= SAME_GATE).sum(0)) > 1 + len(peers)
    gates, anchored = study.fit_codes["gates"][:, units], np.flatnonzero(stability)
    concerns = np.array([study.concern(gate) for gate in gates.T]).reshape(-1, 2)
    whole_of: list[int | None] = [None] * len(units)
    for at, whole in zip(anchored.tolist(), wholes(gates[:, anchored] > 0), strict=True):
        whole_of[at] = None if whole is None else int(anchored[whole])
    order = ranking((_TIER * np.where(stability, 2, recurs) + concerns.sum(1)).round(9), whole_of)[:LISTED]
    among_own = np.abs(gating.agreement(*[study.val_gates[:, units[order]]] * 2))
    ranked: list[Switch] = []
    for rank, at in enumerate(order):
        unit = int(units[at])
        gate = study.codes["gates"][:, unit]
        matches = [_match(gate, index, peer, on_val[index][at]) for index, peer in peers.items()]
        repeats = next((ranked[above].name for above in range(rank) if among_own[rank, above] >= SAME_GATE), None)
        described = np.ptp(gate) and not repeats and sum(other.flip is not None for other in ranked) < DESCRIBED
        ranked.append(
            Switch(
                name=gating.switch_name(unit),
                unit=unit,
                on=share(gate),
                found_in=1 + sum(match.agreement >= SAME_GATE for match in matches),
                runs=1 + len(peers),
                matches=matches,
                repeats=repeats,
                associations=_associations(study, gate),
                flip=_effects(study, unit) if described else None,
                label_association=concerns[at, 0],
                reliance=concerns[at, 1],
                stability=stability[at] or None,
                part_of=None if (whole := whole_of[at]) is None else gating.switch_name(units[whole]),
            )
        )
    return ranked


def rank_axes(study: Study) -> list[Axis]:
    """The continuous factors, by association with the label plus reliance."""
    axes = [
        Axis(
            gating.axis_name(unit),
            unit,
            stability,
            *study.concern(study.fit_codes["axes"][:, unit]),
            _associations(study, study.codes["axes"][:, unit]),
        )
        for unit, stability in enumerate(study.model.axis_stability)
        if stability
    ]
    return sorted(axes, key=lambda axis: -axis.label_association - axis.reliance)


def _associations(study: Study, values: np.ndarray) -> dict[str, Association]:
    return {column.name: association(values, column) for column in study.sample.test.variables}


def _match(gate: np.ndarray, index: int, peer: Study, on_val: np.ndarray) -> Match:
    unit = int(np.abs(on_val).argmax())
    on_test = gating.agreement(gate[:, None], peer.codes["gates"][:, [unit]]).item()
    inverted = bool(on_val[unit] < 0)
    return Match(index, gating.switch_name(unit), inverted, -on_test if inverted else on_test)


def _effects(study: Study, unit: int) -> FlipEffects:
    flip = study.flip(unit)
    readable = [column.name for column in study.edited.variables if column.categorical and column.name in flip.readings]
    changes = {name: share(flip.readings[name] != study.readings[name]) for name in readable}
    return FlipEffects(changes, **study.prediction_after(flip))
