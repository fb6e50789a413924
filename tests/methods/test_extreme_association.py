"""The pieces with which the robust network learns from very few rows that go against the confounding."""

import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from cibp_jax.config.settings import Settings
from cibp_jax.data.builtin.planting import plant
from cibp_jax.protocol import Batch, Held, Step
from cibp_jax.training.losses import adjusted_loss
from cibp_jax.training.picture_transforms import colors_are_confounded, with_other_colors
from cibp_jax.training.propensity import unfloored_propensity
from cibp_jax.training.robust import robust_network
from cibp_jax.training.samplers import partly_balanced_sampler
from tests.engine import tiny
from tests.methods.test_balance import rows_of


def tied(rows, agreement, classes=3):
    y = np.random.default_rng(0).permutation(rows) % classes
    return y, plant(y, np.full(rows, "train"), classes, 0, agreement)


def held_of(*arrays):
    rows, problem = rows_of(*arrays)
    return Held(rows, rows, 0, {}), problem


def test_rare_cells_get_the_ratio_that_they_have_together():
    y, c = tied(6000, 0.998)
    held, problem = held_of(y, c)
    ratios = np.exp(unfloored_propensity(held, problem).log_ratios(held.train.c, held.train.c_known, problem))
    np.testing.assert_allclose(ratios[c[:, None] != np.arange(3)], np.mean(y != c) / (2 / 3), rtol=0.15)


@pytest.mark.parametrize("share", [0.0, 0.3])
def test_under_the_adjusted_loss_the_drawn_rows_teach_nothing_of_the_confounder(share):
    """Scores that are free for each level of the confounder have no gradient at zero."""
    held, problem = held_of(*tied(6000, 0.99))
    rows, loss = held.train, adjusted_loss(problem, lambda _: 1.0, lambda _: share)
    balanced = partly_balanced_sampler(problem, 8, lambda _: share).prepare(held).weights["balanced"]
    drawn = np.random.default_rng(0).choice(len(rows), 50_000, p=(1 - share) / len(rows) + share * balanced)
    batch = Batch(None, rows.y[drawn], rows.c[drawn], rows.c_known[drawn])
    step = Step(0, None, {}, loss.prepare(held).context, None)
    gradient = jax.grad(lambda free: loss.value(SimpleNamespace(batch=batch, step=step, scores=batch.c @ free)))
    assert np.abs(gradient(np.zeros((3, 3), np.float32))).max() < 0.003  # With no adjustment it is 0.15 or more.


def test_swapped_pictures_are_the_same_shapes_in_the_neighbours_colours():
    rng = np.random.default_rng(0)
    shapes = rng.permuted(np.tile(np.arange(16) < 5, (6, 1)), axis=1).reshape(6, 4, 4, 1)
    ink, paper = 0.6 + 0.4 * rng.random((6, 1, 1, 3)), 0.4 * rng.random((6, 1, 1, 3))
    expected = np.where(shapes, np.roll(ink, 1, 0), np.roll(paper, 1, 0))
    np.testing.assert_allclose(with_other_colors(np.where(shapes, ink, paper), None), expected, atol=2e-3)


@pytest.mark.parametrize(("shown", "swapped"), [("confounder", True), ("label", False), ("both", False), ("", False)])
def test_colours_are_swapped_only_where_they_show_the_confounder_and_not_the_label(shown, swapped):
    y, c = tied(1500, 0.95)
    colors = np.eye(3)[c] * (shown in ("confounder", "both")) + 0.5 * np.eye(3)[y] * (shown in ("label", "both"))
    if shown == "both":  # The label is then in the contrast, and the confounder in the mean.
        colors = np.eye(3)[c][:, None] + 0.5 * np.eye(3)[y][:, None] * np.array([[1], [-1], [1], [-1]])
    x = colors.reshape(1500, -1, 1, 3) + 0.1 * np.random.default_rng(1).normal(size=(1500, 4, 2, 3))
    assert colors_are_confounded(*held_of(y, c, x)) == swapped


def test_the_step_for_many_small_pictures_is_the_same_on_one_device_and_two():
    y, c = tied(300, 0.8)
    held, problem = held_of(y, c, np.random.default_rng(0).random((300, 16, 16, 3)) + np.eye(3)[c][:, None, None])
    method = robust_network(Settings(channels=(4,), widths=(4,)), dataclasses.replace(problem, train_rows=10_000))
    rows, context, key = held.train, method.prepare(held).context, jax.random.key(0)
    assert method.settings.instance_norm and method.settings.augment and context["swaps_colors"]
    everything = Batch(rows.inputs(), rows.y, rows.c, rows.c_known)
    batches = {name: Batch(*(each[i:32:2] for each in everything)) for i, name in enumerate(method.batches)}

    def step(batches, axis_name):
        return method.step(
            method.init(key, context), batches, Step(0, key, method.settings.tuning(), context, axis_name)
        )

    state, terms = jax.jit(lambda whole: step(whole, None))(batches)
    halves = jax.tree.map(lambda array: array.reshape(2, 8, *array.shape[1:]), batches)
    split = jax.jit(jax.vmap(lambda half: step(half, "rows"), axis_name="rows"))(halves)
    assert terms["style"] != 0 and terms["contrastive"] > 0
    second = jax.tree.map(lambda leaf: leaf[1], (split[0].optimizer, split[1]))
    tiny.assert_close(second, (state.optimizer, terms), rtol=2e-3, atol=1e-4)


def test_saved_settings_keep_the_network_that_they_name():
    problem = dataclasses.replace(held_of(*tied(30, 0.8), np.zeros((30, 16, 16, 3)))[1], train_rows=10_000)
    released = robust_network(Settings(network="conv", erase=True), problem).settings
    new = robust_network(Settings(), problem).settings
    assert not released.instance_norm and new.instance_norm and robust_network(new, problem).settings == new
