"""Decoded inputs on disk, so that files are decoded once and need not fit in memory."""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from cibp_jax.data.atomic import replacing
from cibp_jax.errors import UserError

VERSION = 2  # Raise it when a reader starts to decode the same file differently.


def cached_examples(
    decode_all: Callable[[], Iterable[np.ndarray]],
    files: Sequence[Path],
    recipe: str,
    shape: tuple[int, ...],
    dtype: str,
    most_examples: int,
    cache_dir: Path | None,
) -> tuple[np.ndarray, np.ndarray]:
    """All the batches of `decode_all` as one memory-mapped array, and the length of each batch.

    It is called only if `recipe`, or the path, size or time of one of `files`, is new. Without a `cache_dir` the array
    lies in a temporary file that goes when the array does.
    """
    needed = most_examples * math.prod(shape) * np.dtype(dtype).itemsize
    try:
        if cache_dir is None:
            _check_space(Path(tempfile.gettempdir()), needed)
            with tempfile.TemporaryFile() as temporary:
                counts = _write(temporary, decode_all(), dtype)
                return np.memmap(temporary, dtype, "r", shape=(sum(counts), *shape)), np.array(counts)
        identity = _digest([recipe, dtype, [str(file.resolve()) for file in files]])
        state = _digest(
            [VERSION, [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)]]
        )
        data = Path(cache_dir) / f"inputs-{identity}-{state}.bin"
        index = data.with_suffix(".json")
        if not (index.exists() and data.exists() and data.stat().st_size == json.loads(index.read_text())["bytes"]):
            data.parent.mkdir(parents=True, exist_ok=True)
            for stale in data.parent.glob(f"inputs-{identity}-*"):
                if stale.stem != data.stem:
                    stale.unlink(missing_ok=True)
            _check_space(data.parent, needed)
            with replacing(data) as scratch, scratch.open("wb") as stream:
                counts = _write(stream, decode_all(), dtype)
            with replacing(index) as scratch:
                scratch.write_text(json.dumps({"bytes": data.stat().st_size, "counts": counts}))
        counts = json.loads(index.read_text())["counts"]
        return np.memmap(data, dtype, "r", shape=(sum(counts), *shape)), np.array(counts)
    except OSError as error:
        raise UserError(f"Cannot keep the decoded inputs in {cache_dir or tempfile.gettempdir()}: {error}") from error


def _write(stream: IO[bytes], batches: Iterable[np.ndarray], dtype: str) -> list[int]:
    counts = []
    for batch in batches:
        stream.write(np.ascontiguousarray(batch, dtype).data)
        counts.append(len(batch))
    stream.flush()
    return counts


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"The decoded inputs need {needed / 2**30:,.1f} GiB, but {folder} has {free / 2**30:,.1f} GiB free. "
            "Use another disk, or a smaller --input_shape."
        )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
