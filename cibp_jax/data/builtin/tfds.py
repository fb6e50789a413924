"""tfds:NAME, any image-and-label dataset that tensorflow-datasets has prepared on this machine."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options, option
from cibp_jax.data.builtin.source import Source
from cibp_jax.errors import UserError, unknown_name

_PARTS = {"train": "train", "validation": "val", "valid": "val", "val": "val", "test": "test"}
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Parameters(Options):
    """Which features to read."""

    image: str = option("image", "The feature that holds the pictures.")
    label: str = option("label", "The feature that holds the label.")


def load(options: DataOptions, parameters: Parameters) -> Source:
    folder = _prepared_folder(str(options.dataset).partition(":")[2], options.data_dir)

    import tensorflow_datasets as tfds

    # Reading a folder, unlike `tfds.builder(name)`, consults no catalog and no bucket.
    try:
        builder = tfds.builder_from_directory(folder)
    except Exception as error:  # TFDS raises many types for damaged metadata.
        raise UserError(f"Cannot read the TFDS dataset in {folder}: {error}") from error
    pictures, labels, split = read_builder(builder, parameters.image, parameters.label)
    names = getattr(builder.info.features[parameters.label], "names", None)
    if unlabelled := int((labels < 0).sum()) if names else 0:
        pictures, labels, split = pictures[labels >= 0], labels[labels >= 0], split[labels >= 0]
    return Source(
        pictures,
        pd.DataFrame({parameters.label: np.array(names)[labels] if names else labels}),
        parameters.label,
        categorical=(parameters.label,) if names else (),
        split=split if {"train", "test"} <= set(np.unique(split)) else None,
        notes=(f"{unlabelled:,} examples whose label TFDS withholds are left out.",) if unlabelled else (),
    )


def _prepared_folder(name: str, data_dir: str | None) -> Path:
    """The folder of the newest prepared version of NAME, NAME/CONFIG or either with :VERSION."""
    root = Path(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    name, _, version = name.partition(":")
    if not name:
        raise UserError("--dataset=tfds:NAME needs the name of a dataset.")
    home = root if root.name == name and not (root / name).is_dir() else root / name
    found = [path.parent for pattern in ("*", "*/*") for path in home.glob(f"{pattern}/dataset_info.json")]
    found = [path for path in found if path.name.replace(".", "").isdigit() and version in ("", path.name)]
    if not found:
        raise UserError(
            f"No prepared TFDS dataset {name!r} in {root}. Give its --data_dir, or prepare it with: "
            f"tfds build {name} --file_format=array_record --data_dir={root}"
        )
    if len(configs := sorted({path.parent.name for path in found})) > 1:
        raise UserError(f"{name} has several configurations. Use --dataset=tfds:{name}/CONFIG: {', '.join(configs)}.")
    return max(found, key=lambda path: [int(number) for number in path.name.split(".") if number])


def read_builder(builder: Any, image: str = "image", label: str = "label") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pictures, labels and split of a prepared dataset's train, validation and test examples."""
    info = builder.info
    for name in (image, label):
        if name not in info.features.keys():  # noqa: SIM118 (the features are not a mapping)
            raise unknown_name(f"feature of {info.name}", name, info.features.keys())
    if getattr(info.file_format, "value", None) != "array_record":
        raise UserError(f"Reading {info.name} without TensorFlow needs it prepared with --file_format=array_record.")
    if info.features[label].shape != ():
        raise UserError(f"The feature {label!r} of {info.name} is not one label for each example.")
    sources = [(part, builder.as_data_source(split=name)) for name, part in _PARTS.items() if name in info.splits]
    if not sources:
        raise UserError(f"{info.name} has no train, validation or test split, only: {', '.join(info.splits)}.")
    split = np.repeat([part for part, _ in sources], [len(source) for _, source in sources]).astype("U5")

    first = np.asarray(sources[0][1][0][image])
    if (size := first.nbytes * len(split)) > psutil.virtual_memory().available:
        raise UserError(f"{info.name} takes {size / 2**30:.1f} GiB, more than is free. Use --table with image files.")
    pictures = np.empty((len(split), *first.shape), first.dtype)
    labels: list[Any] = []
    for _, source in sources:
        for start in range(0, len(source), _BLOCK):
            for example in source.__getitems__(range(start, min(start + _BLOCK, len(source)))):
                if example[image].shape != first.shape:
                    raise UserError(
                        f"The pictures of {info.name} differ in size: {first.shape} and, in example "
                        f"{len(labels)}, {example[image].shape}. Use --table with image files."
                    )
                pictures[len(labels)] = example[image]
                labels.append(example[label])
    if pictures.dtype.kind == "f" and not np.isfinite(pictures).all():
        raise UserError(f"The feature {image!r} of {info.name} has values that are not finite.")
    return pictures[..., None] if first.ndim == 2 else pictures, np.array(labels), split
