"""Ranks the gates of one run by whether other seeds found them too. The ranking uses no known column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cibp_jax.evaluation.latents import gates as gating
from cibp_jax.evaluation.latents.examples import share
from cibp_jax.evaluation.latents.study import Study

SAME_GATE = 0.8  # The least absolute correlation at which two runs' gates count as one.
LISTED = 12
DESCRIBED = 5  # The first few are flipped and drawn too, unless they repeat a higher one.


def rank_switches(study: Study, peers: Mapping[int, Study]) -> list[dict[str, Any]]:
    """The varying gates of `study`, most often found first. `peers` are other runs on the same bench, by run index.

    Gates are matched and ranked on validation rows. Every figure that is reported comes from test rows.
    """
    if not study.has_gates:
        return []
    units = gating.varying_units(study.val_gates)
    on_val = {index: gating.agreement(study.val_gates[:, units], peer.val_gates) for index, peer in peers.items()}
    nearest = np.array([np.abs(matrix).max(1) for matrix in on_val.values()]).reshape(len(peers), len(units))
    order = np.lexsort((-nearest.sum(0).round(9), -(nearest >= SAME_GATE).sum(0)))[:LISTED]
    among_own = np.abs(gating.agreement(*[study.val_gates[:, units[order]]] * 2))
    ranked: list[dict[str, Any]] = []
    for rank, at in enumerate(order):
        unit = int(units[at])
        gate = study.codes["gates"][:, unit]
        matches = [_match(gate, index, peer, on_val[index][at]) for index, peer in peers.items()]
        repeats = next((ranked[above]["name"] for above in range(rank) if among_own[rank, above] >= SAME_GATE), None)
        described = np.ptp(gate) and not repeats and sum("flip" in other for other in ranked) < DESCRIBED
        ranked.append(
            {
                "name": gating.switch_name(unit),
                "unit": unit,
                "on": share(gate),
                "found_in": 1 + sum(match["agreement"] >= SAME_GATE for match in matches),
                "runs": 1 + len(peers),
                "matches": matches,
                "repeats": repeats,
                "ties": {column.name: gating.tie(gate, column) for column in study.bench.test.variables},
                **({"flip": _effects(study, unit)} if described else {}),
            }
        )
    return ranked


def _match(gate: np.ndarray, index: int, peer: Study, on_val: np.ndarray) -> dict[str, Any]:
    unit = int(np.abs(on_val).argmax())
    on_test = gating.agreement(gate[:, None], peer.codes["gates"][:, [unit]]).item()
    inverted = bool(on_val[unit] < 0)
    return {
        "run": index,
        "name": gating.switch_name(unit),
        "inverted": inverted,
        "agreement": -on_test if inverted else on_test,
    }


def _effects(study: Study, unit: int) -> dict[str, Any]:
    """For each categorical column, the share of reconstructions in which a flip changes the judge's verdict."""
    flip = study.flip(unit)
    judged = [column.name for column in study.edited.variables if column.categorical and column.name in flip.verdicts]
    changes = {name: share(flip.verdicts[name] != study.verdicts[name]) for name in judged}
    return {"changes": changes, **study.prediction_after(flip)}
