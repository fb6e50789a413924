"""Options of the pretrained network that reads pictures."""

import dataclasses

from cibp_jax.config.options import Options, option
from cibp_jax.errors import UserError

DEFAULT_BACKBONE = "facebook/dinov2-small"
SMALLEST_SIDE = 96  # Of the pictures that get a backbone by default.


@dataclasses.dataclass(frozen=True)
class BackboneOptions(Options):
    """The pretrained network that turns pictures into features."""

    backbone: str | None = option(
        None,
        "A pretrained DINOv2 or ResNet, by its hub name or its folder, or none. "
        f"Pictures of {SMALLEST_SIDE} pixels a side or more get {DEFAULT_BACKBONE}.",
    )
    finetune: int = option(0, "Train this many of the backbone's last blocks too.", low=0, high=100)
    backbone_precision: str | None = option(
        None,
        "The type of the backbone's products. DINOv2 gets bfloat16 on a CPU that has it.",
        choices=("float32", "bfloat16"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone is not None and not self.backbone.strip():
            raise UserError("--backbone is empty. Give a hub name, a folder or none.")
        if self.backbone is not None and self.backbone.casefold() == "none":
            object.__setattr__(self, "backbone", "none")
            if self.finetune or self.backbone_precision:
                flag = "--finetune" if self.finetune else "--backbone_precision"
                raise UserError(f"{flag} needs a backbone, but --backbone is none.")
