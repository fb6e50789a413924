import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cibp_jax
from cibp_jax.api import backbone as api
from cibp_jax.api.request import Request
from cibp_jax.config.backbone import DEFAULT_BACKBONE
from cibp_jax.data.dataset import InputSpec
from cibp_jax.engine.workdir import Workdir
from cibp_jax.errors import UserError
from cibp_jax.nets.backbones.extractor import Extractor
from tests.nets.backbones.make_references import HERE

TINY = HERE / "tiny_dinov2"


def study(rows=48, side=32):
    """The label brightens the top half."""
    rng, label = np.random.default_rng(0), np.arange(rows) % 2
    pictures = rng.integers(0, 60, (rows, side, side, 1), dtype=np.uint8)
    pictures[label == 1, : side // 2] += 150
    return {"table": pd.DataFrame({"y": label, "site": np.arange(rows) // 2 % 2}), "inputs": pictures, "label": "y"}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    shutil.copytree(TINY, folder / "weights")
    keywords = study() | {"backbone": folder / "weights", "workdir": folder / "run", "quiet": True}
    keywords |= {"method": "plain", "steps": 30, "finetune": 1, "batch_size": 8}
    return keywords, cibp_jax.train(**keywords)


@pytest.mark.parametrize(
    ("shape", "keywords", "expected"),
    [
        ((96, 300, 1), {}, DEFAULT_BACKBONE),
        ((95, 300, 3), {}, None),
        ((128, 128, 2), {}, None),
        ((128, 128, 128, 1), {}, None),
        ((5000, 128), {}, None),
        ((128, 128, 3), {"backbone": "None"}, None),
        ((128, 128, 3), {"flip": 1}, None),
        ((128, 128, 3), {"network": "mlp"}, None),
        ((128, 128, 3), {"recipe": "paper"}, None),
        ((28, 28, 3), {"backbone": "mine", "network": "mlp"}, "mine"),
        ((28, 28, 3), {"finetune": 1}, DEFAULT_BACKBONE),
    ],
)
def test_which_jobs_get_a_backbone(shape, keywords, expected):
    assert api._name(Request.of(keywords), InputSpec("array", shape, "uint8")) == expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inputs": np.random.default_rng(0).normal(size=(48, 5))}, "--backbone is for pictures"),
        ({"rotate": 5}, "--rotate works on pixels"),
        ({"network": "conv"}, "--network works on pixels"),
        ({"finetune": 4}, "has 3 blocks"),
        ({"backbone": "none", "finetune": 1}, "--finetune needs a backbone"),
    ],
)
def test_flags_that_do_not_fit_are_refused(keywords, message):
    with pytest.raises(UserError, match=message):
        cibp_jax.train(**study() | {"backbone": TINY, "method": "plain", "quiet": True} | keywords)


def test_a_job_learns_tunes_its_last_block_and_draws_its_maps(job):
    keywords, model = job
    assert (model.predict(inputs=keywords["inputs"])["prediction"] == keywords["table"]["y"]).mean() > 0.9
    trained = model.trained["plain"]
    tuned = trained.model(trained.best)["params"]["features"]["body"]["2_up_weight"].ravel()
    assert (
        0.99 < np.corrcoef(tuned, model.backbone.extractor.backbone.layers["2"]["up_weight"].ravel())[0, 1] < 1 - 1e-8
    )
    assert "Held-out pictures" in model.files.report_file.read_text(encoding="utf-8")


def test_new_pictures_may_have_any_size_but_not_other_units(job, tmp_path):
    _, model = job
    larger = study(rows=2, side=90)["inputs"]
    for index, picture in enumerate(larger):
        Image.fromarray(picture[:, : 50 + 40 * index, 0]).save(tmp_path / f"{index}.png")
    for inputs in (larger, larger[..., 0], larger.transpose(0, 3, 1, 2), sorted(tmp_path.glob("*.png"))):
        assert model.predict(inputs=inputs)["prediction"].tolist() == [0, 1]
    with pytest.raises(UserError):
        model.predict(inputs=larger * 200.0)


def test_the_workdir_needs_no_original_and_refuses_other_weights(job):
    keywords, model = job
    expected, inputs = model.predict(inputs=keywords["inputs"][:4]), keywords["inputs"][:4]
    (kept,), original = model.workdir.glob("backbone-*/model.safetensors"), keywords["backbone"] / "model.safetensors"
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-2] + b"ab")
    cibp_jax.train(**keywords)
    assert kept.read_bytes() == whole
    original.write_bytes(whole[:-2] + b"ab")
    pd.testing.assert_frame_equal(cibp_jax.load(model.workdir).predict(inputs=inputs), expected)
    with pytest.raises(UserError, match="--finetune was 1 and is now 2"):
        cibp_jax.train(**keywords | {"finetune": 2})
    kept.unlink()
    with pytest.raises(UserError, match="has changed since training"):
        cibp_jax.load(model.workdir).predict(inputs=inputs)
    kept.write_bytes(whole)


def test_only_new_or_damaged_entries_are_computed(job, tmp_path, monkeypatch):
    backbone, pictures, computed, rows = job[1].backbone, job[0]["inputs"], [], Extractor.rows
    monkeypatch.setenv("CIBP_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        first, twin = pool.map(backbone.features, [pictures[:5]] * 2)
    np.testing.assert_array_equal(first, twin)
    cut, flipped, *_ = (path for path in tmp_path.glob("features/**/*") if path.is_file())
    cut.write_bytes(b"")
    flipped.write_bytes(flipped.read_bytes()[:-2] + b"ab")
    monkeypatch.setattr(Extractor, "rows", lambda self, batch: computed.extend(batch) or rows(self, batch))
    np.testing.assert_array_equal(backbone.features(pictures[5::-1])[:0:-1], first)
    assert len(computed) == 3
    monkeypatch.setenv("CIBP_CACHE_DIR", str(cut))  # A file, so nothing can be written under it.
    np.testing.assert_array_equal(backbone.features(pictures[:5]), first)


@pytest.mark.parametrize("flags", [{}, {"backbone": "none"}])
def test_a_workdir_from_before_backbones_resumes_on_its_pixels(tmp_path, flags):
    config, saved = {"asked": {}}, {"asked": {}}
    assert api.plan_backbone(Request.of(flags), config, saved, None, None, Workdir(tmp_path))[1] is None
    assert config["asked"] == saved["asked"]


def test_deep_pictures_are_scaled_by_their_training_rows():
    pictures = np.random.default_rng(0).uniform(-1000, 3000, (4, 40, 40, 1))
    pictures[0, 0, 0], pictures[3] = 1e6, 1e6
    assert api.value_range(pictures, np.arange(3)) == (-1024, 3072)
    assert api.value_range(np.zeros((2, 9, 9, 1)), np.arange(2)) == (0, 1)
