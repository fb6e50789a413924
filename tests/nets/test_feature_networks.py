import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec
from cibp_jax.errors import UserError
from cibp_jax.nets.augment import Augmentation, move
from cibp_jax.nets.decoder import ConvDecoder
from cibp_jax.nets.features import feature_network, paper_network
from cibp_jax.nets.layers import Dropout

KEY = jax.random.key(0)


def network(shape, **settings):
    return feature_network(Settings(**settings), InputSpec("array", shape, "float32"))


def traced(module, shape):
    return jax.eval_shape(module.init_with_output, KEY, jnp.zeros((2, *shape)))


@pytest.mark.parametrize("shape", [(7,), (1, 1), (5000, 12), (28, 28, 3), (3, 200, 1), (91, 109, 91, 1)])
def test_default_network_and_decoder_fit_any_shape(shape):
    features, variables = traced(network(shape, precision="bfloat16"), shape)
    assert (features.shape, features.dtype) == ((2, 32), jnp.float32)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) < 300_000
    decoded, _ = traced(ConvDecoder(shape, dtype=jnp.bfloat16), (5,))
    assert (decoded.shape, decoded.dtype) == ((2, *shape), jnp.float32)


@pytest.mark.parametrize(
    ("shape", "name", "kernels", "width"),
    [
        ((32, 32, 1), "blob", [(3, 3, 1, 2), (3, 3, 2, 4), (3, 3, 4, 8)], 32),
        ((32, 64, 64, 1), "mri", [(3, 3, 3, *c) for c in [(1, 16), (16, 32), (32, 64), (64, 32)]], 1024),
        ((100, 12), "ecg", [(3, 5, 1, 32), (3, 3, 32, 24), (1, 1, 24, 12)], 200),
    ],
)
def test_presets_have_the_papers_layers(shape, name, kernels, width):
    assert paper_network(InputSpec("array", shape, "float32")) == name
    features, variables = traced(network(shape, network=name), shape)
    assert [block["kernel"].shape for block in variables["params"]["body"].values()] == kernels
    assert features.shape == (2, width)
    assert ("batch_stats" in variables) == (name != "blob")


def test_channels_and_kernel_are_settable():
    _, variables = traced(network((32, 32, 1), network="blob", kernel=2, channels="3,5"), (32, 32, 1))
    assert [block["kernel"].shape for block in variables["params"]["body"].values()] == [(2, 2, 1, 3), (2, 2, 3, 5)]


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((8, 8, 1), {"network": "blob"}, "too small for --network=blob"),
        ((8,), {"network": "conv"}, "--network=mlp"),
        ((8, 8, 1), {"network": "ecg"}, r"\(time, leads\)"),
        ((8,), {"network": "cnov"}, "Did you mean 'conv'"),
        ((8,), {"network": nn.Dense}, "instance of a Flax"),
        ((8, 2), {"rotate": 5}, "--rotate"),
        ((8, 8, 1), {"flip": 2}, "--flip"),
        ((256, 256, 256, 1), {"network": "mlp"}, "--widths"),
    ],
)
def test_unfit_networks_are_refused(shape, settings, message):
    with pytest.raises(UserError, match=message):
        network(shape, **settings)


def test_a_users_module_needs_no_train_argument():
    features, _ = traced(network((6, 2), network=nn.Dense(3)), (6, 2))
    assert features.shape == (2, 18)


@pytest.mark.parametrize("rows_axis", [0, -1])
def test_dropout_keeps_the_mean(rows_axis):
    kept = Dropout(0.25, rows_axis).apply({}, jnp.ones((201, 3, 67)), True, None, rngs={"dropout": KEY})
    assert np.mean(kept == 0) == pytest.approx(0.25, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.015)


def test_move_equals_scipy():
    image = np.random.default_rng(0).normal(size=(9, 12, 2))
    shifted = jax.jit(move)(image, jnp.array([1.5, -2.0]), jnp.zeros(2))
    np.testing.assert_allclose(shifted, ndimage.shift(image, (1.5, -2, 0), order=1, mode="nearest"), atol=1e-5)
    turned = jax.jit(move)(image, jnp.zeros(2), jnp.deg2rad(jnp.array([20.0, 0])))
    np.testing.assert_allclose(turned, ndimage.rotate(image, 20, reshape=False, order=1, mode="nearest"), atol=1e-4)


def test_flips_mirror_some_rows_along_the_named_axis():
    x = np.random.default_rng(0).standard_normal((40, 3, 4, 1), np.float32)
    out = np.asarray(jax.jit(Augmentation(flip=(1,)))(x, KEY))
    mirrored, same = (out == x[:, :, ::-1]).all((1, 2, 3)), (out == x).all((1, 2, 3))
    assert (mirrored ^ same).all() and 10 < mirrored.sum() < 30


def test_augmentation_acts_only_when_asked_and_only_in_training():
    x = np.random.default_rng(0).standard_normal((4, 6, 1), np.float32)
    for shift, train, changed in [(0, True, False), (2, False, False), (2, True, True)]:
        module = network((6, 1), network="mlp", widths=(), shift=shift)
        assert np.array_equal(module.apply({}, x, train, rngs={"dropout": KEY}), x[..., 0]) != changed
