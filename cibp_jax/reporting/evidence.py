"""Maps of where a model on a backbone's features finds its evidence."""

from collections.abc import Mapping, Sequence

import numpy as np

from cibp_jax.reporting.page import DIVERGING, Figure, new_figure
from cibp_jax.reporting.plots import short


def evidence_figure(arrays: Mapping[str, np.ndarray], classes: Sequence[str] | None) -> Figure:
    """A few held-out pictures, and the same under their maps."""
    maps, pictures = arrays["evidence"], arrays["evidence/pictures"].clip(0, 1)
    reach = float(np.quantile(np.abs(maps), 0.995)) or 1.0
    figure, panels = new_figure(2, len(maps), size=(1.2 * len(maps), 2.9))
    for index, (above, below) in enumerate(zip(panels[: len(maps)], panels[len(maps) :], strict=True)):
        values = arrays["evidence/label"][index], arrays["evidence/prediction"][index]
        label, predicted = (short(classes[int(value)], 10) if classes else f"{value:.3g}" for value in values)
        above.imshow(np.repeat(pictures[index], 3 // pictures.shape[-1], axis=-1))
        above.set_title(f"Label: {label}", fontsize=8)
        below.imshow(pictures[index].mean(-1), cmap="gray", vmin=0, vmax=1)
        opacity = 0.85 * np.clip(np.abs(maps[index]) / reach, 0, 1)
        below.imshow(maps[index], cmap=DIVERGING, vmin=-reach, vmax=reach, alpha=opacity)
        below.set_title(f"Predicted: {predicted}", fontsize=8)
        above.set_axis_off()
        below.set_axis_off()
    meaning = (
        "speak for its predicted class (red) or against it" if classes else "raise its prediction (red) or lower it"
    )
    caption = (
        f"Held-out pictures, and where the ways in which each differs from the others {meaning} (blue), for the best "
        "run. The backbone mixes distant parts of a picture, so the maps are a rough guide."
    )
    return Figure(caption, figure)
