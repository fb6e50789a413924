"""Removal with nothing to tune. It predicts without the confounders.

It stacks four closed-form heads on each fixed representation of the inputs, by one cross-fitted criterion. Where that
pays, or a flag asks for it, a trained network is one more candidate.
"""

import dataclasses

from cibp_jax.config.options import given
from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.checks import many_small_pictures, require_confounders
from cibp_jax.training.closed_form import Stack, closed_form, with_network
from cibp_jax.training.ridge_heads import CANCELLING, COVARIATE, DISCOUNTING, PLAIN

_NETWORK_ROWS = 10_000  # With fewer rows of a table, signal or volume, the heads do as well alone.


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "deconfound")
    stack = Stack(problem, [PLAIN, COVARIATE, CANCELLING, DISCOUNTING], erase_features=True)
    if many_small_pictures(problem) and settings.candidates != "heads":
        # Here the network nearly always wins, and heads on all rows would take longer than it does.
        stack = dataclasses.replace(stack, most_rows=_NETWORK_ROWS // 2)
    # In raw pictures a confounder such as colour multiplies the signal, and no linear head can undo that.
    pays = not problem.spec.blocks and (len(problem.spec.shape) == 3 or problem.train_rows >= _NETWORK_ROWS)
    choice, method = settings.candidates or ("all" if pays else "heads"), closed_form(stack)
    if choice != "heads" or (given(settings) and not settings.candidates):
        from cibp_jax.training.robust import robust_network  # Flax is slow to import.

        network = robust_network(settings, problem)
        if not settings.candidates and not network.reads.isdisjoint(given(settings)):
            choice = "all"
        method = {"heads": method, "network": network, "all": with_network(stack, network)}[choice]
    settings = method.settings.with_defaults(candidates=choice)
    return dataclasses.replace(method, settings=settings, reads=method.reads | {"candidates"}, since_format=2)
