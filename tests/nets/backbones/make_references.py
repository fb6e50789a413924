"""Writes references.npz: what transformers and timm compute for a synthetic picture.

    python tests/nets/backbones/make_references.py

It needs torch, transformers and timm, and nothing of cibp_jax. The tiny models are saved beside it with random weights.
"""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
HUB = (
    "facebook/dinov2-small",
    "facebook/dinov2-with-registers-small",
    "microsoft/resnet-50",
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
)
TINY = ("tiny_dinov2", "tiny_gated_dinov2", "tiny_resnet")
KEPT = 200  # Evenly spaced features of each model.


def picture():
    """Coloured ripples with no symmetry, as (224, 224, 3) bytes."""
    y, x, channel = np.ogrid[:224, :224, :3]
    return ((x * x // (40 + 9 * channel) + y * (channel + 2) + x * y // 97) % 256).astype(np.uint8)


def kept(features):
    return features[np.linspace(0, len(features) - 1, KEPT).astype(int)]


def save_tiny_models():
    import torch
    import transformers as tf

    vit = {"hidden_size": 8, "num_attention_heads": 2, "patch_size": 7, "num_hidden_layers": 3}
    stages = {"embedding_size": 4, "hidden_sizes": [4, 4, 8, 8], "depths": [1, 2, 1, 1]}
    models = (
        tf.Dinov2Model(tf.Dinov2Config(image_size=112, **vit | {"patch_size": 14})),
        tf.Dinov2WithRegistersForImageClassification(
            tf.Dinov2WithRegistersConfig(image_size=70, use_swiglu_ffn=True, **vit)
        ),
        tf.ResNetModel(tf.ResNetConfig(layer_type="basic", **stages)),
    )
    torch.manual_seed(0)
    for name, model in zip(TINY, models, strict=True):
        for key, tensor in model.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(*(-0.3, 0.3) if key.endswith(("bias", "mean")) else (0.5, 1.5))
            elif tensor.ndim:
                tensor.normal_(0, tensor[0].numel() ** -0.5 if key.endswith("weight") else 1)
        model.half().save_pretrained(HERE / name)


def reference(name):
    import timm
    import torch
    import transformers

    scaled = (picture() / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    pixels = torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)[None]

    def bands(grid):  # (channels, height, width)
        fine, parts = grid.double().repeat_interleave(4, dim=1).repeat_interleave(4, dim=2), []
        for band in fine.chunk(4, dim=1):
            a, b, c, d = (quarter.mean((1, 2)) for quarter in band.chunk(4, dim=2))
            parts += [(b + c) / 2, (a + d) / 2, band.std((1, 2), correction=0)]
        return torch.cat(parts)

    def pooled(grids, *summary):
        return torch.cat([*map(bands, grids[:-1]), *summary, grids[-1].mean((1, 2))]).numpy()

    with torch.no_grad():
        if name.startswith("timm/"):
            model = timm.create_model(f"hf-hub:{name}", pretrained=True, features_only=True).eval()
            return pooled([stage[0] for stage in model(pixels)[1:]])
        model = transformers.AutoModel.from_pretrained(HERE / name if name in TINY else name, dtype=torch.float32)
        states = model(pixels, output_hidden_states=True).hidden_states
        if "resnet" in name:
            return pooled([stage[0] for stage in states[1:]])
        side = 224 // model.config.patch_size
        tokens = [model.layernorm(states[block])[0] for block in ((1, 2, 3) if name in TINY else (4, 6, 8, 12))]
        return pooled([each[-side * side :].T.reshape(-1, side, side) for each in tokens], tokens[-1][0])


if __name__ == "__main__":
    save_tiny_models()
    np.savez(HERE / "references.npz", **{name: kept(reference(name)) for name in (*TINY, *HUB)})
