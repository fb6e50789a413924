"""MNIST as a TFDS dataset. The stock builder and its Image feature need TensorFlow; this one does not."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds


class IdxMnist(tfds.core.GeneratorBasedBuilder):
    """Built from {split: (pictures, labels)}, and stored as array_record files under `folder`."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, parts: dict[str, tuple[np.ndarray, np.ndarray]], folder: Path) -> None:
        self._parts = parts
        super().__init__(data_dir=folder, file_format="array_record")

    def prepare_offline(self) -> None:
        tfds.disable_progress_bar()
        # TFDS prints that it is downloading even when it is not.
        with contextlib.redirect_stdout(io.StringIO()):
            self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))

    def _info(self) -> tfds.core.DatasetInfo:
        shape = (*self._parts["train"][0].shape[1:], 1)
        features = {
            "image": tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="bytes"),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {name: self._generate_examples(*part) for name, part in self._parts.items()}

    def _generate_examples(self, pictures: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
            yield index, {"image": picture[..., None], "label": int(label)}
