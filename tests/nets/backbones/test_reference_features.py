"""Features against those of transformers and timm, which make_references.py recorded."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

from cibp_jax.errors import UserError
from cibp_jax.nets.backbones import hub
from cibp_jax.nets.backbones.checkpoint import read_backbone
from cibp_jax.nets.backbones.extractor import Extractor
from cibp_jax.nets.backbones.finetune import LastBlocks
from tests.nets.backbones.make_references import HERE, HUB, TINY, kept, picture


def extractor(name, precision="float32", finetune=0):
    try:
        folder = hub.locate(str(HERE / name) if name in TINY else name, quiet=True)
    except UserError as error:
        pytest.skip(str(error))
    return Extractor(read_backbone(folder, name), precision, 0, 255, finetune)


def error_of(name, precision):
    with np.load(HERE / "references.npz") as references:
        return np.abs(kept(extractor(name, precision).rows(picture()[None])[0]) - references[name]).max()


@pytest.mark.parametrize("name", TINY + HUB)
def test_features_equal_the_reference(name):
    assert error_of(name, "float32") < 1e-4


def test_bfloat16_only_rounds():
    assert 1e-5 < error_of("tiny_dinov2", "bfloat16") < 0.02


@pytest.mark.parametrize("name", ["tiny_dinov2", "tiny_resnet"])
def test_fine_tuning_starts_from_the_pretrained_features(name):
    tuned = extractor(name, finetune=2)
    rows, module = tuned.rows(picture()[None]), LastBlocks(tuned.backbone, 2)
    features = jax.jit(module.init_with_output)(jax.random.key(0), rows)[0]
    np.testing.assert_allclose(features, rows[:, : sum(tuned.backbone.widths)], atol=1e-4)


def test_evidence_adds_up_to_a_linear_score_and_lies_where_pictures_differ():
    resnet, pictures = extractor("tiny_resnet"), np.stack([picture(), picture()])
    pictures[0, 130:170, 20:60] = 255
    rows = resnet.rows(pictures)
    weights = (rows[0] - rows[1])[None].repeat(2, 0)
    maps = resnet.evidence(pictures, weights)
    np.testing.assert_allclose(maps.sum((1, 2)), (rows - rows.mean(0)) @ weights[0], rtol=0.05)
    assert maps[0, 112:, :112].sum() > 0.8 * maps[0].sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "vit"}, "of type vit"),
        ({"hidden_act": "relu"}, "hidden_act=relu"),
        ({"num_hidden_layers": 4}, "layer.3.* is missing"),
        ({"num_attention_heads": 3}, "do not match"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(tmp_path, change, message):
    shutil.copy(HERE / "tiny_dinov2" / hub.WEIGHTS, tmp_path)
    config = json.loads((HERE / "tiny_dinov2" / hub.CONFIG).read_text())
    (tmp_path / hub.CONFIG).write_text(json.dumps(config | change))
    with pytest.raises(UserError, match=message):
        read_backbone(tmp_path, "mine")


def test_weights_may_be_bfloat16_but_not_cut_short_or_absent(tmp_path):
    shutil.copy(HERE / "tiny_dinov2" / hub.CONFIG, tmp_path)
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        read_backbone(tmp_path, "mine")
    tensors = safetensors.numpy.load_file(HERE / "tiny_dinov2" / hub.WEIGHTS)
    content = safetensors.numpy.save({name: tensor.astype(jax.numpy.bfloat16) for name, tensor in tensors.items()})
    (tmp_path / hub.WEIGHTS).write_bytes(content)
    bias = read_backbone(tmp_path, "mine").layers["read_out"]["norm_bias"]
    np.testing.assert_allclose(bias, tensors["layernorm.bias"], rtol=0.01)
    (tmp_path / hub.WEIGHTS).write_bytes(content[:-9])
    with pytest.raises(UserError, match="damaged"):
        read_backbone(tmp_path, "mine")
