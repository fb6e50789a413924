import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.load import load_dataset
from cibp_jax.methods import build_method
from cibp_jax.protocol import Batch, Problem, Step


def problem_of(shape, unit_range=False, classes=("a", "b")):
    return Problem(InputSpec("array", shape, "float32"), classes, (), 100, unit_range)


def batch_of(problem, rows=4):
    x = np.random.default_rng(0).random((rows, *problem.spec.shape), np.float32)
    y = np.arange(rows, dtype=np.int32) % 2 if problem.classes else np.linspace(-1, 1, rows, dtype=np.float32)
    return Batch(x, y, np.zeros((rows, 0)), np.zeros((rows, 0)))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    model = cibp_jax.train(dataset="colored_digits", workdir=tmp_path_factory.mktemp("digits"), quiet=True)
    return model, load_dataset(DataOptions(dataset="colored_digits"))


def test_the_default_recipe_parts_colour_from_digit(digits):
    entry = digits[0].metrics["methods"]["cibp_vae"]
    found = entry["latents"]["median"]
    assert entry["performance"]["tests"]["test"]["median"]["scores"]["accuracy"] > 0.92
    assert found["gates"]["colored"]["balanced_accuracy"] > 0.98
    assert found["swaps"]["color"] > 0.97
    assert found["probes"]["task_code"]["color"] < 0.35
    assert found["probes"]["confounder_code"]["digit"] < 0.35
    assert found["bounds"]["importance_bound"] > found["bounds"]["elbo"]


def test_encode_writes_the_codes_and_a_switch_that_is_the_colour(digits, tmp_path):
    model, dataset = digits
    model.encode(inputs=dataset.inputs, output=tmp_path / "codes.npz")
    codes = np.load(tmp_path / "codes.npz")
    assert set(codes) == {"features", "task_code", "confounder_code", "gates", "axes"}
    assert set(np.unique(codes["gates"])) == {0, 1}
    assert not codes["confounder_code"][codes["gates"] == 0].any()
    table = model.switches(dataset.table, dataset.inputs)
    assert table.filter(like="switch_").nunique().eq(2).all()
    assert (table["switch_0"] == (dataset.table["color"] == "white")).mean() > 0.98


@pytest.mark.parametrize("name", ["cibp_vae", "cvae"])
@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(
    ("shape", "network"),
    [((9,), "mlp"), ((70, 2), "mlp"), ((70, 2), "conv"), ((11, 9, 3), "conv"), ((5, 6, 5, 1), "conv")],
)
def test_every_network_decodes_to_the_inputs_shape_and_keeps_its_state(name, recipe, shape, network):
    problem = problem_of(shape, classes=None if len(shape) == 1 else ("a", "b"))
    method = build_method(name, Settings(recipe=recipe, network=network, widths=(8,), units=6), problem)
    context, batch, key = {"train_rows": np.float32(100)}, batch_of(problem), jax.random.key(0)
    state = jax.eval_shape(method.init, key, context)
    after, _ = jax.eval_shape(
        method.step, state, {"task": batch}, Step(0, key, method.settings.tuning(), context, None)
    )
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)
    codes = jax.eval_shape(method.apply, state.model, batch)
    assert ("gates" in codes) == (name == "cibp_vae")
    assert jax.eval_shape(method.decode, state.model, codes["task_code"], codes["confounder_code"]).shape == (4, *shape)


def test_the_convolutional_model_learns():
    model = cibp_jax.train(
        dataset="colored_digits", network="conv", widths=(32,), units=8, steps=200, report=False, quiet=True
    )
    history = model.metrics["methods"]["cibp_vae"]["runs"][0]["history"]
    assert history["val/reconstruction"][-1][1] < 0.8 * history["val/reconstruction"][0][1]
    assert history["val/accuracy"][-1][1] > 0.5


def test_the_reported_reconstruction_is_scipys_likelihood_of_the_decoded_mean():
    problem = problem_of((5,))
    method = build_method("cvae", Settings(widths=(8,), units=3), problem)
    model, batch = jax.jit(method.init)(jax.random.key(0), {"train_rows": np.float32(100)}).model, batch_of(problem)
    first = model["params"]["decoder"]["MLP_0"]["Dense_0"]
    first["kernel"] = first["kernel"].at[2:].set(0)  # The decoder now ignores the random part of the code.
    mean = method.decode(model, np.eye(2)[batch.y], np.zeros((4, 3)))
    expected = -stats.norm(mean, 1).logpdf(batch.x).sum(1)
    np.testing.assert_allclose(jax.jit(method.diagnose)(model, batch)["reconstruction"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [(Settings(units=4, switches=5), "more than --units"), (Settings(likelihood="bernoulli"), "from 0 to 1")],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(cibp_jax.UserError, match=message):
        build_method("cibp_vae", settings, problem_of((5,)))


def test_a_swept_value_trains_as_the_flag_does():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((120, 6)) + 4 * (rng.random((120, 1)) < 0.5)
    job = {
        "table": pd.DataFrame({"y": np.arange(120) % 2}),
        "inputs": x,
        "label": "y",
        "widths": (8,),
        "units": 4,
        "steps": 20,
    }
    job |= {"method": "cibp_vae", "report": False, "quiet": True}
    swept, flagged = cibp_jax.train(**job, sweep=["alpha=2", "anchor=0"]), cibp_jax.train(**job, alpha=2, anchor=0)
    np.testing.assert_allclose(swept.encode(inputs=x)["features"], flagged.encode(inputs=x)["features"], atol=1e-4)
