"""Ranks the gates of one run by whether other seeds found them too. The ranking uses no known column."""

from collections.abc import Mapping

import numpy as np

from cibp_jax.evaluation.latents import gates as gating
from cibp_jax.evaluation.latents.examples import share
from cibp_jax.evaluation.latents.findings import FlipEffects, Match, Switch
from cibp_jax.evaluation.latents.study import Study

SAME_GATE = 0.8  # The least absolute correlation at which two runs' gates count as one.
LISTED = 12
DESCRIBED = 5  # The first few are flipped and drawn too, unless they repeat a higher one.


def rank_switches(study: Study, peers: Mapping[int, Study]) -> list[Switch]:
    """The varying gates of `study`, most often found first. `peers` are other runs of the same fold, by run index.

    Gates are matched and ranked on validation rows. Every figure that is reported comes from test rows.
    """
    if not study.has_gates:
        return []
    units = gating.varying_units(study.val_gates)
    on_val = {index: gating.agreement(study.val_gates[:, units], peer.val_gates) for index, peer in peers.items()}
    nearest = np.array([np.abs(matrix).max(1) for matrix in on_val.values()]).reshape(len(peers), len(units))
    order = np.lexsort((-nearest.sum(0).round(9), -(nearest >= SAME_GATE).sum(0)))[:LISTED]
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
                associations={column.name: gating.association(gate, column) for column in study.sample.test.variables},
                flip=_effects(study, unit) if described else None,
            )
        )
    return ranked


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
