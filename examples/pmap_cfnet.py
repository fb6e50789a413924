"""CF-Net's own step function under `jax.pmap`, with no engine: each device holds a share of every batch.

XLA_FLAGS=--xla_force_host_platform_device_count=4 python examples/pmap_cfnet.py
"""

import argparse
import functools

import jax
import numpy as np

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec
from cibp_jax.methods import cfnet
from cibp_jax.protocol import Batch, Confounder, Problem, Step

DEVICES = jax.local_device_count()


def draw(rng, rows, reverse=False):
    """Two inputs that both follow the class. The second shows a confounder, whose link to the class can be reversed."""
    y = rng.integers(2, size=rows, dtype=np.int32)
    causes = rng.normal(size=(rows, 2)) + np.outer(2 * y - 1, [1, -1 if reverse else 1])
    x = causes + rng.normal(size=(rows, 2)) * [0, 1]
    return Batch(x.astype(np.float32), y, c=causes[:, 1:].astype(np.float32), c_known=np.ones((rows, 1), np.float32))


def main(steps):
    problem = Problem(InputSpec("features", (2,), "float32"), ("a", "b"), (Confounder("c", 0, 1, None),), 10_000, False)
    settings = Settings(steps=steps, batch_size=32 * DEVICES, cohort_batch_size=64 * DEVICES, cohort="each")
    method = cfnet.build(settings, problem)

    # The step averages its gradients over `axis_name`, and its correlations are those of the whole batch.
    @functools.partial(jax.pmap, axis_name="batch", in_axes=(0, 0, None, None))
    def step(state, batches, number, lam):
        tuning = {**method.settings.tuning(), "lam": lam}
        return method.step(state, batches, Step(number, jax.random.key(number), tuning, None, "batch"))

    init = jax.pmap(lambda seed: method.init(jax.random.key(seed), None))
    for lam in (0.0, method.settings.lam):
        rng, state = np.random.default_rng(0), init(np.zeros(DEVICES, np.int32))
        for number in range(steps):
            batches = {name: draw(rng, rows) for name, rows in method.batches.items()}
            shares = jax.tree.map(lambda array: array.reshape(DEVICES, -1, *array.shape[1:]), batches)
            state, terms = jax.block_until_ready(step(state, shares, number, lam))
        model = jax.tree.map(lambda copies: copies[0], jax.device_get(state.model))
        tests = draw(rng, 4000), draw(rng, 4000, reverse=True)
        like, opposite = (np.mean(method.apply(model, test)["scores"].argmax(1) == test.y) for test in tests)
        print(f"λ = {lam:g}: accuracy {like:.3f}, reversed {opposite:.3f}, corr² {np.mean(terms['adversary']):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    main(parser.parse_args().steps)
