"""What differs between a CPU and an accelerator."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

# `with accelerator_paths(True):` makes a CPU take every branch that is meant for a GPU or TPU. JAX keys its traces on
# the value, so a function that was compiled for one side is never reused for the other.
accelerator_paths = jax.make_user_context(os.environ.get("CIBP_ACCELERATOR_PATHS") == "1")


def on_cpu() -> bool:
    """Whether to take the branch that suits a CPU. Code that differs by backend asks this and nothing else.

    >>> with accelerator_paths(True):
    ...     on_cpu()
    False
    """
    return jax.default_backend() == "cpu" and not accelerator_paths.value


def outer_jit(function: Callable, **options: Any) -> jax.stages.Wrapped:
    """`jax.jit` for a whole program, which no other calls.

    On a CPU, LLVM's first level of optimisation runs ours as fast as its default, and compiles them sooner.
    """
    lighter = jax.default_backend() == "cpu" and not jax.config.read("jax_disable_most_optimizations")
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 1} if lighter else None, **options)


def full_precision[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with its float32 products and convolutions done in float32.

    By default a GPU rounds their operands to TensorFloat-32, and a TPU to bfloat16.

    >>> "HIGHEST" in str(jax.make_jaxpr(full_precision(lambda x: x @ x))(jax.numpy.eye(2)))
    True
    """

    @functools.wraps(function)
    def exact(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exact
