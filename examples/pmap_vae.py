"""cIBP-VAE's own step function under `jax.pmap`, with no engine: each device holds a share of every batch.

JAX_NUM_CPU_DEVICES=4 python examples/pmap_vae.py
"""

import argparse
import functools

import jax
import numpy as np

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec
from cibp_jax.methods import cibp_vae
from cibp_jax.protocol import Batch, Problem, Step

DEVICES = jax.local_device_count()
TRAIN_ROWS = 10_000


def draw(rng, rows):
    """Eight inputs. Four follow the class, and four follow a hidden factor that is on in half the rows."""
    y, factor = rng.integers(2, size=(2, rows), dtype=np.int32)
    x = np.repeat(np.stack([2 * y - 1, 4 * factor - 2], axis=1), 4, axis=1) + 0.5 * rng.normal(size=(rows, 8))
    return Batch(x.astype(np.float32), y, c=np.zeros((rows, 0)), c_known=np.zeros((rows, 0)))


def main(steps):
    problem = Problem(InputSpec("features", (8,), "float32"), ("a", "b"), (), TRAIN_ROWS, False)
    settings = Settings(steps=steps, batch_size=16 * DEVICES, widths=(32,), units=4, learning_rate=0.01)
    method = cibp_vae.build(settings, problem)
    context = {"train_rows": np.float32(TRAIN_ROWS)}  # The sticks' KL is shared out among the training rows.

    # All devices get one key. So they share the sample of the sticks, and each takes its own rows of the other noise.
    @functools.partial(jax.pmap, axis_name="batch", in_axes=(0, 0, None))
    def step(state, batches, number):
        told = Step(number, jax.random.key(number), method.settings.tuning(), context, "batch")
        return method.step(state, batches, told)

    rng = np.random.default_rng(0)
    state = jax.pmap(lambda seed: method.init(jax.random.key(seed), context))(np.zeros(DEVICES, np.int32))
    for number in range(steps):
        shares = jax.tree.map(lambda array: np.stack(np.split(array, DEVICES)), draw(rng, method.batches["task"]))
        state, terms = jax.block_until_ready(step(state, {"task": shares}, number))
        if number % 100 == 0:
            print(f"step {number}: loss {np.mean(terms['loss']):.2f}")
    model, test = jax.tree.map(lambda copies: copies[0], jax.device_get(state.model)), draw(rng, 4000)
    scores = np.asarray(jax.jit(method.apply)(model, test)["scores"])
    print(f"{DEVICES} devices: accuracy {np.mean(scores.argmax(1) == test.y):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    main(parser.parse_args().steps)
