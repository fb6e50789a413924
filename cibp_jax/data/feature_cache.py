"""What a slow function made of each example, kept by the example's content so that any later job can use it."""

import contextlib
import dataclasses
import hashlib
import zlib
from pathlib import Path

import numpy as np

from cibp_jax.data.atomic import replacing


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """One file for each example: a checksum, and then the values. Jobs may share it, since files are replaced whole."""

    folder: Path  # Of one function with one set of settings.
    dtype: str

    def path(self, example: np.ndarray) -> Path:
        digest = hashlib.sha256(f"{example.shape}{example.dtype.str}".encode())
        digest.update(np.ascontiguousarray(example).data)
        return self.folder / digest.hexdigest()[:2] / digest.hexdigest()[2:32]

    def read(self, path: Path) -> np.ndarray | None:
        """None if it is missing or damaged."""
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if content[:4] == _checksum(path, content[4:]):
                return np.frombuffer(content, self.dtype, offset=4)
        return None

    def write(self, path: Path, values: np.ndarray) -> None:
        """A cache that cannot be written only costs time."""
        content = values.astype(self.dtype).tobytes()
        with contextlib.suppress(OSError), replacing(path) as draft:
            draft.write_bytes(_checksum(path, content) + content)


def _checksum(path: Path, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)
