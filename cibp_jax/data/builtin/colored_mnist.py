"""MNIST, coloured as in the cIBP-VAE paper, from its four IDX files."""

import dataclasses
import gzip
import hashlib
import zlib
from pathlib import Path

import numpy as np

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import option
from cibp_jax.data.atomic import replacing
from cibp_jax.data.builtin import coloring
from cibp_jax.data.builtin.source import Source, cache_folder, dataset_cache, find_folder, load_arrays, save_arrays
from cibp_jax.data.locks import locked
from cibp_jax.errors import UserError

# Of the uncompressed files, so that a mirror may compress them in its own way.
MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
_LARGEST_DOWNLOAD = 2**25


@dataclasses.dataclass(frozen=True)
class Parameters(coloring.Parameters):
    """What is planted in the digits, and where missing files come from."""

    mirror: str = option("https://storage.googleapis.com/cvdf-datasets/mnist", "Where to download the IDX files.")
    timeout: float = option(20.0, "Seconds to wait for the mirror.", low=0.01, high=3600)


def load(options: DataOptions, parameters: Parameters) -> Source:
    files = _find_or_download(options.data_dir, parameters)
    folder = cache_folder("mnist", map(Path.read_bytes, files))
    arrays = folder / "arrays.npz"
    if not arrays.exists():
        with locked(folder / "lock"):
            if not arrays.exists():
                _prepare(files, folder, arrays)
    grey, digits, split = load_arrays(arrays, "grey", "digits", "split")
    training = np.flatnonzero(split == "train")
    split[training[len(training) * 11 // 12 :]] = "val"  # The last 5,000 of 60,000.
    return coloring.color_digits(grey, digits, split, parameters, options.data_seed)


def _prepare(files: list[Path], folder: Path, arrays: Path) -> None:
    """Builds the TFDS dataset, and keeps its arrays so that later loads need not import tensorflow-datasets."""
    parts = {"train": _read_pair(*files[:2]), "test": _read_pair(*files[2:])}
    if parts["train"][0].shape[1:] != parts["test"][0].shape[1:]:
        raise UserError(f"The pictures in {files[0]} and {files[2]} differ in size.")

    from cibp_jax.data.builtin.idx_builder import IdxMnist
    from cibp_jax.data.builtin.tfds import read_builder

    builder = IdxMnist(parts, folder)
    builder.prepare_offline()
    pictures, digits, split = read_builder(builder)
    save_arrays(arrays, grey=pictures[..., 0], digits=digits, split=split)


def _read_pair(pictures_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    pictures, labels = _read_idx(pictures_path, axes=3), _read_idx(labels_path, axes=1)
    if len(pictures) != len(labels) or labels.max(initial=0) > 9:
        raise UserError(f"{labels_path} does not hold one digit for each of the {len(pictures):,} in {pictures_path}.")
    return pictures, labels


def _read_idx(path: Path, axes: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(content, ">u4", count=1 + axes)
        if magic != 0x800 + axes:
            raise ValueError("it has the wrong header")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is not a whole IDX file: {error}") from error


def _find_or_download(data_dir: str | None, parameters: Parameters) -> list[Path]:
    root = Path(data_dir).expanduser() if data_dir else dataset_cache()
    folder = find_folder(root, "mnist", "*-idx?-ubyte", "*-idx?-ubyte.gz")
    if folder is None:
        folder = root / "mnist"
        _download(folder, parameters)
    files = [folder / name if (folder / name).is_file() else folder / f"{name}.gz" for name in MD5]
    if missing := [path.name for path in files if not path.is_file()]:
        raise UserError(f"{folder} has some of MNIST's files, but not {', '.join(missing)}.")
    return files


def _download(folder: Path, parameters: Parameters) -> None:
    """Writes nothing until all four files have arrived and passed their checksums."""
    import http.client
    import urllib.request

    contents = {}
    for name, md5 in MD5.items():
        url = f"{parameters.mirror.rstrip('/')}/{name}.gz"
        try:
            with urllib.request.urlopen(url, timeout=parameters.timeout) as response:
                contents[name] = response.read(_LARGEST_DOWNLOAD)
            if hashlib.md5(gzip.decompress(contents[name]), usedforsecurity=False).hexdigest() != md5:
                raise ValueError("wrong checksum")
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
            raise UserError(
                f"MNIST is not in {folder}, and downloading {url} failed ({error}). If this machine is offline, copy "
                f"{', '.join(f'{file}.gz' for file in MD5)} into a folder and give it as --data_dir, or use "
                "--dataset=colored_digits, which needs no download."
            ) from error
    try:
        for name, content in contents.items():
            with replacing(folder / f"{name}.gz") as scratch:
                scratch.write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot save MNIST in {folder}: {error.strerror}. Give another --data_dir.") from error
