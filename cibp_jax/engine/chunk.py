"""The compiled program: a `scan` of steps, for every run, on every device."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.backend import on_cpu, outer_jit
from cibp_jax.data.scaling import Scaling, Stored
from cibp_jax.engine.placement import BY_RUN, BY_RUN_AND_ROW, EVERYWHERE, Placement
from cibp_jax.engine.sampling import key_for
from cibp_jax.protocol import Method, State, Step, Tree

FINITE = "finite"


class Constants(NamedTuple):
    """What tells one run from another."""

    key: Array
    tuning: dict[str, Array]
    context: Tree
    scaling: Scaling


@functools.lru_cache(maxsize=4)
def compile_chunk(step: Callable, placement: Placement, vectorise: bool) -> jax.stages.Wrapped:
    """(states, constants, active, feed, resident, start, stop=None) -> new states, and each run's mean figures.

    `feed` has the shape (runs, steps, rows): indices into `resident`, or the rows themselves if that is None. Steps
    from number `stop` on have no effect, so that a short chunk needs no compilation of its own.
    """

    def one_run(
        resident: Stored | None, start: Array, stop: Array | None, state: State, constants: Constants, feed: Tree
    ) -> tuple[State, dict[str, Array]]:
        key = key_for(constants.key, "step")

        def one_step(state: State, inputs: Tree) -> tuple[State, dict[str, Array]]:
            number, fed = inputs
            batches = {
                name: constants.scaling.batch(resident.take(fed[name]) if resident else fed[name]) for name in fed
            }
            told = Step(
                number, jax.random.fold_in(key, number), constants.tuning, constants.context, placement.axis_name
            )
            new, figures = step(state, batches, told)
            if stop is not None:
                new = jax.tree.map(functools.partial(jnp.where, number < stop), new, state)
            return new, figures

        numbers = start + jnp.arange(len(jax.tree.leaves(feed)[0]))
        state, figures = jax.lax.scan(one_step, state, (numbers, feed))
        figures = jax.tree.map(functools.partial(jnp.mean, where=None if stop is None else numbers < stop), figures)
        # Joined first, since each reduction is several kernels to compile.
        values = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((state.model, figures["loss"]))])
        return state, {**figures, FINITE: jnp.isfinite(values).all()}

    def local_runs(states: State, constants: Constants, active: Array, feed: Tree, shared: Tree) -> Tree:
        # Jitted so that it is traced once, although its output shapes are needed first.
        train = functools.partial(jax.jit(one_run), *shared)
        if vectorise:
            return jax.vmap(train)(states, constants, feed)

        def if_active(run: Tree) -> Tree:
            still_active, *arguments = run
            idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(train, *arguments)[1])
            return jax.lax.cond(still_active, train, lambda state, *_: (state, idle), *arguments)

        return jax.lax.map(if_active, (active, states, constants, feed))

    specs = (BY_RUN, BY_RUN, BY_RUN, BY_RUN_AND_ROW, EVERYWHERE)
    # With check_vma=False, a step's pmean of its gradients is right, exactly as under jax.pmap.
    sharded = jax.shard_map(local_runs, mesh=placement.mesh, in_specs=specs, out_specs=BY_RUN, check_vma=False)

    def train_chunk(
        states: State,
        constants: Constants,
        active: Array,
        feed: Tree,
        resident: Stored | None,
        start: Array,
        stop: Array | None = None,
    ) -> Tree:
        return sharded(states, constants, active, feed, (resident, start, stop))

    return outer_jit(train_chunk, donate_argnums=0)


def chunk_program(method: Method, placement: Placement) -> jax.stages.Wrapped:
    """An accelerator vmaps its runs. A CPU core is faster taking them in turn, and can then skip the stopped ones."""
    return compile_chunk(method.step, placement, not on_cpu())


@functools.partial(jax.jit, donate_argnums=0)
def keep_where(kept: Tree, models: Tree, better: Array) -> Tree:
    return jax.tree.map(lambda old, new: jnp.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old), kept, models)
