import jax
import numpy as np
import pytest
from scipy import ndimage
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cibp_jax.nets import random_features


@pytest.mark.parametrize("shape", [(2, 1), (9001, 3), (5, 70, 3), (9, 3, 17, 2)])
def test_shapes_follow_from_the_example_alone(shape):
    varied = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    arrays, constant = random_features.fit(varied, seed=0), random_features.fit(np.ones((1, *shape)), seed=1)
    assert jax.tree.map(np.shape, arrays) == jax.tree.map(np.shape, constant)
    assert np.isfinite(constant["filters"]).all()
    assert jax.eval_shape(random_features.apply, arrays, varied).shape == (3, random_features.width(shape))


def test_the_finest_level_is_a_thresholded_convolution():
    signals = np.random.default_rng(0).normal(size=(4, 40, 3)).astype(np.float32)
    arrays = random_features.fit(signals, seed=0)
    features, count = jax.jit(random_features.apply)(arrays, signals), arrays["thresholds"].shape[1]
    for index in (0, 1, count - 1):
        kernel = arrays["filters"][0, :, index].reshape(9, 3)
        response = sum(ndimage.correlate1d(signals[..., c], kernel[:, c], mode="nearest") for c in range(3))
        halves = np.maximum(response - arrays["thresholds"][0, index], 0).reshape(4, 2, 20).mean(2)
        np.testing.assert_allclose(features[:, [index, count + index]], np.sqrt(halves + 1e-3), atol=1e-4)


def test_a_linear_head_reads_a_texture_that_no_pixel_shows():
    rng = np.random.default_rng(0)
    upright = np.arange(120) % 2 == 0
    stripes = np.sin(np.arange(16) + rng.uniform(0, 2 * np.pi, (120, 1, 1))) + rng.normal(size=(120, 16, 16))
    pictures = np.where(upright[:, None, None], stripes, stripes.mT)[..., None].astype(np.float32)
    features = np.asarray(jax.jit(random_features.apply)(random_features.fit(pictures[:60], seed=0), pictures))
    head = make_pipeline(StandardScaler(), RidgeClassifier())
    assert head.fit(features[:60], upright[:60]).score(features[60:], upright[60:]) > 0.9
    pixels = pictures.reshape(120, -1)
    assert head.fit(pixels[:60], upright[:60]).score(pixels[60:], upright[60:]) < 0.7
