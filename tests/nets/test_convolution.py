import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

from cibp_jax.core.backend import accelerator_paths
from cibp_jax.nets import conv, convolution, planar, pooling
from cibp_jax.nets.conv import Block, ConvStack

# These arrays are tiny, so compiling is all the cost.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def textbook(params, x, block, activation):
    """The block as Flax's own layers compute it."""
    layer = nn.Conv(block.channels, block.kernel, block.stride, "SAME" if block.padded else "VALID")
    return nn.max_pool(activation(layer.apply({"params": params}, x)), block.pool, block.pool_stride)


CASES = {
    "strided signal": ((5, 23, 3), Block(4, (6,), (2,), (1,), (1,)), nn.relu),
    "blob": ((16, 13, 12, 2), Block(4, (3, 3), (1, 1), (2, 2), (2, 2), padded=False), nn.tanh),
    "volume": ((3, 5, 6, 4, 2), Block(3, (3, 3, 3), (1, 1, 1), (2, 2, 2), (2, 2, 2)), nn.gelu),
    "pool with gaps": ((4, 7, 11, 1), Block(2, (3, 5), (1, 1), (1, 2), (2, 2), padded=False), nn.relu),
    "strided and pooled": ((12, 17, 9, 2), Block(2, (3, 1), (2, 2), (2, 1), (2, 1)), nn.relu),
    "deep and pooled": ((11, 4, 5, 4, 8), Block(2, (3, 3, 3), (1, 1, 1), (2, 2, 2), (2, 2, 2)), nn.relu),
}


@pytest.fixture(params=["channels last", "rows last"])
def layout(request, monkeypatch):
    chosen = convolution.CHANNELS_LAST if request.param == "channels last" else convolution.ROWS_LAST
    monkeypatch.setattr(conv, "layout_for", lambda channels: chosen)


def in_blocks(monkeypatch):
    for name, value in {"_MAX_PATCH_VALUES": 1, "_MAX_RESULT_VALUES": 1, "_BLOCK_VALUES": 200}.items():
        monkeypatch.setattr(convolution, name, value)


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_equal_flax(case, layout, monkeypatch):
    if "pooled" in case:
        in_blocks(monkeypatch)
    shape, block, activation = CASES[case]
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((*block.kernel, shape[-1], block.channels), np.float32) / 4
    params = {"kernel": kernel, "bias": rng.standard_normal(block.channels, np.float32)}

    def with_gradients(function):
        return quick_jit(lambda p, x: (function(p, x), jax.grad(lambda *a: jnp.sin(function(*a)).sum(), (0, 1))(p, x)))

    ours = with_gradients(lambda p, x: ConvStack((block,), activation).apply({"params": {"ConvBlock_0": p}}, x))
    theirs = with_gradients(lambda p, x: textbook(p, x, block, activation))
    for got, expected in zip(*map(jax.tree.leaves, (ours(params, x), theirs(params, x))), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("norm", "train", "activation"),
    [("after", True, nn.relu), ("before", True, nn.relu), ("after", False, nn.relu), ("before", True, nn.gelu)],
)
def test_the_norm_and_the_pooling_equal_flaxs(norm, train, activation, layout, monkeypatch):
    in_blocks(monkeypatch)
    shape, block, _ = CASES["volume"]
    shape, rng = (11, 4, 6, *shape[3:]), np.random.default_rng(0)
    x, kernel = (rng.standard_normal(size, np.float32) for size in (shape, (*block.kernel, 2, 3)))
    params = {"kernel": kernel, "bias": np.float32([1, 0, -1])}
    affine = {"scale": np.float32([1.5, -0.7, 0.4]), "bias": np.float32([0, 0.5, 1])}
    stats = {"mean": np.float32([1, 2, 3]), "var": np.float32([9, 8, 7])}

    def ours(params, affine):
        variables = {"params": {**params, "BatchNorm_0": affine}, "batch_stats": {"BatchNorm_0": stats}}
        variables = {name: {"ConvBlock_0": tree} for name, tree in variables.items()}
        pooled, new = ConvStack((block,), activation, norm).apply(variables, x, train, mutable="batch_stats")
        return jnp.sin(pooled).sum(), (pooled, new)

    def theirs(params, affine):
        early, late = (activation, lambda x: x) if norm == "after" else (lambda x: x, activation)
        raw = early(nn.Conv(3, block.kernel).apply({"params": params}, x))
        variables = {"params": affine, "batch_stats": stats}
        normalised, new = nn.BatchNorm(not train, momentum=0.9).apply(variables, raw, mutable="batch_stats")
        pooled = nn.max_pool(late(normalised), block.pool, block.pool)
        return jnp.sin(pooled).sum(), (pooled, new)

    found = (quick_jit(jax.grad(function, (0, 1), has_aux=True))(params, affine) for function in (ours, theirs))
    for got, expected in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 5)), min_size=1, max_size=3))
def test_any_window_and_stride_equals_scipy(axes):
    window, stride, spare = zip(*axes, strict=True)
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=np.add(window, spare)), rng.normal(size=window)
    expected, axes = correlate(x, kernel, "valid")[tuple(slice(None, None, s) for s in stride)], len(axes)
    shapes = stride, ((0, 0),) * axes, (1,) * axes, pooling.cell_max
    for layout in (convolution.CHANNELS_LAST, convolution.ROWS_LAST):
        convolve = quick_jit(layout.convolve, static_argnums=(2, 3, 4, 5))
        got = convolve(x[None, ..., None], kernel[..., None, None], *shapes)
        np.testing.assert_allclose(got[0, ..., 0], expected, atol=1e-5)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 6)), min_size=1, max_size=3),
    st.sampled_from(["SAME", "VALID"]),
)
@example([(3, 1, 3), (3, 1, 1), (3, 2, 2)], "SAME")
@example([(3, 1, 2), (1, 3, 4), (2, 1, 0)], "VALID")
def test_planar_convolutions_and_their_gradients_equal_xlas_own(axes, padding):
    window, stride, spare = zip(*axes, strict=True)
    sizes = tuple(k * (padding == "VALID") + n + 1 for k, n in zip(window, spare, strict=True))
    rng, pads = np.random.default_rng(0), tuple(jax.lax.padtype_to_pads(sizes, window, stride, padding))
    x, kernel = (rng.standard_normal(shape, np.float32) / 2 for shape in ((2, *sizes, 3), (*window, 3, 4)))

    def with_gradients(x, kernel):
        found, pull_back = jax.vjp(lambda *given: planar.convolve(*given, stride, pads), x, kernel)
        return found, *pull_back(jnp.cos(found))

    with accelerator_paths(True):
        expected = quick_jit(with_gradients)(x, kernel)
    for got, wanted in zip(quick_jit(with_gradients)(x, kernel), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_tied_maxima_are_not_counted_twice():
    gradient = jax.grad(lambda x: pooling.cell_max(x, (0,)).sum())(jnp.array([[0.0, 1], [0, 2], [0, 2]]))
    np.testing.assert_array_equal(gradient, [[1, 0], [0, 1], [0, 0]])
