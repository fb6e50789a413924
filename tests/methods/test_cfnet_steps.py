import functools
import importlib
import types

import jax
import numpy as np
import pytest
from jax.tree_util import DictKey
from scipy.stats import ks_2samp

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec, Variable
from cibp_jax.errors import UserError
from cibp_jax.protocol import Batch, Confounder, Held, Problem, Step
from cibp_jax.training.cohort import Cohort, matched_weights

# These arrays are tiny, so compiling is all the cost.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
REMOVERS = ["cfnet", "zafar", "sadeghi", "xie"]
CONFOUNDERS = (Confounder("age", 0, 1, None), Confounder("site", 1, 4, ("a", "b", "c")))
EDGES = {"bands": np.linspace(-1, 1, 7, dtype=np.float32)}


def problem(shape=(5,), classes=("x", "y", "z"), confounders=CONFOUNDERS):
    return Problem(InputSpec("array", shape, "float32"), classes, confounders, 1000, False)


def build(name, task, **settings):
    return importlib.import_module(f"cibp_jax.methods.{name}").build(Settings(**settings), task)


def batches(task, rows=32):
    def draw(rng):
        y = rng.integers(3, size=rows, dtype=np.int32) if task.classes else rng.standard_normal(rows, np.float32)
        known = (rng.random((rows, 2)) < 0.8)[:, [0, 1, 1, 1]].astype(np.float32)
        c = np.c_[rng.normal(size=rows), np.eye(3)[rng.integers(3, size=rows)]].astype(np.float32)
        return Batch(rng.standard_normal((rows, *task.spec.shape), np.float32), y, c * known, known)

    return {"task": draw(np.random.default_rng(0)), "cohort": draw(np.random.default_rng(1))}


def trainer(method, steps=3, axis_name=None):
    """Starts from NumPy's random numbers, since JAX's take longer to compile than all the rest."""
    rng = np.random.default_rng(0)
    start = jax.eval_shape(method.init, jax.random.key(0), EDGES)

    def fill(path, leaf):
        if "kernel" in str(path[-1]) and not {".mu", ".nu"} & set(map(str, path)):
            return rng.standard_normal(leaf.shape, np.float32) / np.float32(leaf.shape[0] ** 0.5)
        return np.full(leaf.shape, path[-1:] == (DictKey("scale"),) and str(path[0]) == ".model", leaf.dtype)

    start = jax.tree.map_with_path(fill, start)

    def train(data, tuning):
        def one(state, number):
            step = Step(number, jax.random.key(number), {**method.settings.tuning(), **tuning}, EDGES, axis_name)
            return method.step(state, data, step)

        return jax.lax.scan(one, start, np.arange(steps))

    return train


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize(("name", "recipe"), [("cfnet", "default"), ("cfnet", "paper"), ("zafar", "default")])
def test_lambda_zero_is_plain_and_lambda_matters(name, recipe):
    settings, data = {"widths": 8, "dropout": 0.2, "steps": 3, "recipe": recipe}, batches(problem())
    plain_model = quick_jit(trainer(build("plain", problem(), **settings)))(data, {})[0].model["params"]["features"]
    train = quick_jit(trainer(build(name, problem(), **settings)))
    models = [flat(train(data, {"lam": lam})[0].model["params"]["features"]) for lam in (0.0, 1.0, 5.0)]
    np.testing.assert_allclose(models[0], flat(plain_model), atol=1e-6)
    assert np.mean(np.abs(models[1] - models[0]) > 1e-5) > 0.3 and np.mean(np.abs(models[2] - models[1]) > 1e-5) > 0.3

    for known in (0, 1):  # Confounders that are all missing, then all the same.
        cohort = data["cohort"]._replace(
            c=known * np.float32([[0.7, 0, 1, 0]] * 32), c_known=np.float32([[known] * 4] * 32)
        )
        assert np.isfinite(flat(train({**data, "cohort": cohort}, {"lam": 1.0}))).all()


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("cfnet", problem((6, 1)), {"network": "mri", "channels": 3, "dropout": 0.2, "flip": 0, "shift": 1}),
        ("zafar", problem(classes=None), {}),
        ("sadeghi", problem(classes=None), {"cohort": "none", "recipe": "paper"}),
        ("xie", problem(), {"cohort": "y", "recipe": "paper"}),
    ],
)
def test_gradients_do_not_depend_on_how_the_batch_is_split(name, task, settings):
    # With no movement, Adam's moments hold the gradients themselves, at their true scale.
    method, data = build(name, task, widths=8, learning_rate=0, adversary_learning_rate=0, **settings), batches(task)
    whole = quick_jit(trainer(method, 1))(data, {})
    shares = jax.tree.map(lambda a: a.reshape(4, -1, *a.shape[1:]), data)
    split = quick_jit(jax.vmap(trainer(method, 1, "batch"), axis_name="batch"))(shares, {})
    np.testing.assert_allclose(flat(jax.tree.map(lambda a: a[-1], split)), flat(whole), atol=2e-6, rtol=1e-4)


def test_lambda_zero_trains_as_long_as_plain():
    plain, cfnet = build("plain", problem()).settings, build("cfnet", problem(), lam=0).settings
    assert plain.with_defaults(**vars(cfnet)) == cfnet


@pytest.mark.parametrize("name", REMOVERS)
def test_removal_needs_confounders(name):
    with pytest.raises(UserError, match=f"--method={name}.*--confounders"):
        build(name, problem(confounders=()))


@pytest.mark.parametrize(("cohort", "classes"), [("w", ("x", "y")), ("1:2", ("x", "y")), ("3:1", None), ("x", None)])
def test_bad_cohorts_are_refused(cohort, classes):
    with pytest.raises(UserError, match="--cohort"):
        build("cfnet", problem(classes=classes), cohort=cohort)


class Rows(types.SimpleNamespace):
    def __len__(self):
        return len(self.y)


def cohort_chances(name, task, y, sex):
    known = ~np.isnan(sex)[:, None]
    rows = Rows(y=y, c_known=known, label=Variable("y", y), confounders=(Variable("sex", sex, ("f", "m")),))
    return Cohort.parse(name, task).prepare(Held(rows, rows, 0, {})).weights["cohort"]


def test_a_class_cohort_is_found_from_labels_and_skips_unrecorded_rows():
    y, sex = np.random.default_rng(0).integers(3, size=60), np.where(np.arange(60) < 10, np.nan, 1)
    np.testing.assert_array_equal(cohort_chances("y", problem(), y, sex) > 0, (y == 1) & (np.arange(60) >= 10))


def test_an_interval_is_resampled_so_that_groups_share_the_label():
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=6000).astype(float)
    age = rng.normal(110 + 30 * sex, 30)
    drawn = rng.choice(6000, 6000, p=cohort_chances("75:175", problem(classes=None), age, sex))
    assert age[drawn].min() >= 75 and age[drawn].max() <= 175
    assert ks_2samp(*(age[drawn][sex[drawn] == s] for s in (0, 1))).statistic < 0.05
    with pytest.raises(UserError, match="--cohort=900:1000 leaves 0"):
        cohort_chances("900:1000", problem(classes=None), age, sex)


def test_matching_balances_several_confounders_at_once():
    rng = np.random.default_rng(0)
    label = rng.normal(size=5000)
    size, site = label + 2 * rng.normal(size=5000), np.digitize(label + 2 * rng.normal(size=5000), [-1, 1])
    weights = matched_weights(label, [Variable("size", size), Variable("site", site.astype(float), ("a", "b", "c"))])
    covariance = np.cov([label, size, site], aweights=weights)
    assert np.abs(covariance[0, 1:] / np.sqrt(covariance[0, 0] * covariance.diagonal()[1:])).max() < 0.1


def test_qrs_linear_reads_only_the_qrs_complex():
    method, beats = build("qrs_linear", problem((100, 2))), np.zeros((2, 100, 2), np.float32)
    beats[0, 40:60, 0], beats[1, :40] = 3, 3
    features = quick_jit(lambda: method.apply(method.init(jax.random.key(0), None).model, Batch(beats, 0, 0, 0)))()
    np.testing.assert_allclose(features["features"], [[3, 0], [0, 0]], atol=1e-5)
    with pytest.raises(UserError, match="ECG beats"):
        build("qrs_linear", problem())
