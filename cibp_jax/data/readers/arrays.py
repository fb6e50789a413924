"""Arrays in memory, in .npy and in .npz files, and what their axes mean."""

import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.config.data import DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_rows, name_shape, name_some
from cibp_jax.errors import UserError, unknown_name

MAX_EXAMPLE_VALUES = 2**24
MAX_NPZ_BYTES = 4 * 2**30
MAP_ABOVE_BYTES = 256 * 2**20
BLOCK_BYTES = 32 * 2**20
_ARRAY_FILE = re.compile(r"(.*\.npy)|(.*\.npz)(?::(.+))?", re.IGNORECASE)
_LAYOUTS = {"last": "channels last", "first": "channels first", "none": "no channel axis"}


class StoredVolume(NamedTuple):
    """A volume as its file or folder holds it, not yet read."""

    shape: tuple[int, ...]  # Three spatial axes, and then any others.
    affine: np.ndarray  # (4, 4), from indices to RAS millimetres.
    is_oriented: bool  # If not, only the voxel sizes of `affine` count.
    is_bytes: bool
    read: Callable[[], np.ndarray]


def is_array_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(_ARRAY_FILE.fullmatch(os.fspath(source)))


def archive_path(source: object) -> str | None:
    """The .npz file that `source` names, if it names one."""
    match = _ARRAY_FILE.fullmatch(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    path = os.path.expanduser(match[2]) if match and match[2] else None
    return path if path and zipfile.is_zipfile(path) else None


def read_array(source: Any, gaps: bool = False) -> np.ndarray:
    """The finite numbers of an array or an array file, in their stored type. A large .npy stays on disk.

    With `gaps`, an array of one or two axes may hold NaN.
    """
    match = _ARRAY_FILE.fullmatch(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    where = f"--inputs={source}" if match else "--inputs"
    try:
        array = _open(Path(os.path.expanduser(match[1] or match[2])), match[3]) if match else _dense(source)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {where}: {error.strerror or error}.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{where} is not a whole array of numbers. It is cut short, its rows differ in shape, or it holds Python "
            "objects, which are never unpickled."
        ) from error
    if array.dtype.kind not in "biuf":
        raise UserError(f"{where} must hold real numbers, not {array.dtype}.")
    if not 1 <= array.ndim <= 5 or array.size == 0:
        raise UserError(f"{where} has shape {array.shape}. It needs rows, up to three spatial axes, and channels.")
    check_example_size(array.shape[1:])
    _refuse_gaps(array, where, gaps and array.ndim <= 2)
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _dense(source: Any) -> np.ndarray:
    """What NumPy makes of an object, except that masked values are missing and a sparse matrix is filled in."""
    if np.ma.is_masked(source):
        return source.astype(np.result_type(source, np.float32)).filled(np.nan)
    if hasattr(source, "toarray"):
        if math.prod(source.shape) * source.dtype.itemsize > MAX_NPZ_BYTES:
            raise UserError(f"The sparse --inputs would fill over {MAX_NPZ_BYTES / 2**30:g} GiB. Use fewer columns.")
        return source.toarray()
    return np.asarray(source)


def arrange(array: np.ndarray, options: DataOptions) -> tuple[np.ndarray, InputSpec, str]:
    """A view with its channels last, its description, and a note on how its axes were read."""
    layout = options.channel_axis
    if layout == "auto":
        layout = _signal_layout(array.shape, options.leads) if options.sampling_rate else _guess_layout(array.shape[1:])
    inputs = _channels_last(array, layout)
    shape = inputs.shape[1:]
    if len(shape) > 1 and array.ndim == 2:
        _refuse_gaps(array, "--inputs", gaps=False)
    if len(shape) > 4:
        raise UserError(f"With --channel_axis=none, --inputs of shape {array.shape} has over three spatial axes.")
    if options.leads and len(options.leads) != shape[-1]:
        raise UserError(f"--leads has {len(options.leads)} names, but --inputs has {shape[-1]} channel(s).")
    note = f"Inputs are {shape[0]:,} features."
    if len(shape) > 1:
        kind = ("signals of length", "pictures of", "volumes of")[len(shape) - 2]
        note = (
            f"Inputs of shape {array.shape} are read with {_LAYOUTS[layout]}, as {kind} {name_shape(shape[:-1])} "
            f"with {shape[-1]} channel(s). --channel_axis changes that."
        )
    return inputs, InputSpec("array", shape, inputs.dtype.name, options.leads, options.sampling_rate, layout), note


def arrange_as(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    """A view of new rows with the shape that the model was trained on."""
    for layout in (spec.channel_axis, *_LAYOUTS):
        if (inputs := _channels_last(array, layout)).shape[1:] == spec.shape:
            return inputs
    raise UserError(f"--inputs has shape {array.shape}, but the model needs (rows, {', '.join(map(str, spec.shape))}).")


def read_new_array(source: Any, spec: InputSpec, gaps: bool = False) -> np.ndarray:
    """`read_array` in the form that a model was trained on: its shape, its scale and its order of leads."""
    array = arrange_as(read_array(source, gaps), spec)
    if len(spec.shape) > 2:
        _refuse_other_scale(array, spec)
    stated = _companions(source)
    rate = stated.get("sampling_rate", stated.get("fs"))
    if spec.sampling_rate and rate is not None and rate.size == 1 and not np.isclose(rate, spec.sampling_rate):
        raise UserError(f"{source} is sampled at {rate.item():g} Hz, but the model needs {spec.sampling_rate:g} Hz.")
    leads = [fold(name) for name in np.ravel(stated.get("leads", ())).astype(str)]
    wanted = [fold(name) for name in spec.channels]
    if len(leads) != len(wanted) or leads == wanted:
        return array
    if absent := [name for name in spec.channels if fold(name) not in leads]:
        raise UserError(f"{source} has no lead {name_some(absent)}, which the model needs.")
    return array[..., [leads.index(name) for name in wanted]]


def blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of rows that are small enough to copy."""
    step = max(1, BLOCK_BYTES // max(1, array[:1].nbytes))
    return (array[start : start + step] for start in range(0, len(array), step))


def non_finite_rows(array: np.ndarray, gaps: bool = False) -> np.ndarray:
    """The rows with a value that is not finite in float32, in which models compute. `gaps` allows NaN."""
    if array.dtype.kind != "f":
        return np.empty(0, dtype=int)
    with np.errstate(over="ignore"):
        singles = (block.astype(np.float32).reshape(len(block), -1) for block in blocks(array))
        bad = [(np.isinf(block) if gaps else ~np.isfinite(block)).any(axis=1) for block in singles]
    return np.flatnonzero(np.concatenate(bad))


def check_example_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_EXAMPLE_VALUES:
        raise UserError(
            f"One example of {name_shape(shape)} is over the limit of {MAX_EXAMPLE_VALUES:,} values. "
            "Make it smaller; --input_shape does that for pictures and volumes in files."
        )


def _refuse_gaps(array: np.ndarray, where: str, gaps: bool) -> None:
    if len(rows := non_finite_rows(array, gaps)):
        raise UserError(f"{where} has missing or infinite values in {name_rows(rows)} (index {rows[0]} of the array).")


def _refuse_other_scale(pictures: np.ndarray, spec: InputSpec) -> None:
    """Bytes run to 255 and floats often to 1, and a model reads only the scale that it was trained on."""
    if "uint8" not in (spec.dtype, pictures.dtype.name) or spec.dtype == pictures.dtype.name:
        return
    low, high = pictures.min(), pictures.max()
    if spec.dtype == "uint8":
        fits = low >= 0 and high <= 255 and (high > 1 or not any((block % 1).any() for block in blocks(pictures)))
        advice = "Scale them to run from 0 to 255"
    else:
        fits, advice = high <= 1, f"Scale them as those were, and save them as {spec.dtype}"
    if not fits:
        raise UserError(
            f"--inputs has {pictures.dtype} values from {low:g} to {high:g}, but the model was trained on "
            f"{spec.dtype} values. {advice}."
        )


def _companions(source: Any) -> dict[str, np.ndarray]:
    """What a .npz says of its signals beside them."""
    if (path := archive_path(source)) is None:
        return {}
    with np.load(path, allow_pickle=False) as content:
        names = [name for name in ("leads", "sampling_rate", "fs") if name in content]
        try:
            return {name: content[name] for name in names if content.zip.getinfo(f"{name}.npy").file_size < 2**20}
        except ValueError as error:
            raise UserError(f"{source} holds {name_some(names)} as Python objects. Save plain arrays.") from error


def _open(path: Path, key: str | None) -> np.ndarray:
    large = path.suffix.lower() == ".npy" and path.stat().st_size > MAP_ABOVE_BYTES
    if large:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    with path.open("rb") as stream:
        content = np.load(stream, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        sizes = {member.filename.removesuffix(".npy"): member.file_size for member in content.zip.infolist()}
        if key is None:
            key = max(sizes, key=sizes.__getitem__, default="")
            # Small companions, such as the names of the leads, leave no doubt about which array is meant.
            if not key or any(100 * size > sizes[key] for name, size in sizes.items() if name != key):
                raise UserError(f"{path} holds {name_some(sizes) or 'nothing'}. Choose with --inputs={path}:KEY.")
        if key not in sizes:
            raise unknown_name(f"array in {path}:", key, sizes)
        if sizes[key] > MAX_NPZ_BYTES:
            raise UserError(f"{path}:{key} is over {MAX_NPZ_BYTES >> 30} GiB. Save it as .npy, which has no limit.")
        return np.asarray(content[key])


def _signal_layout(shape: tuple[int, ...], leads: tuple[str, ...]) -> str:
    """The leads are the axis of their number, or else the shorter one."""
    if len(shape) not in (2, 3):
        raise UserError(f"--sampling_rate is for signals, but --inputs of shape {shape} is not (rows, time, leads).")
    if len(shape) == 2:
        return "none"
    return "last" if shape[2] == (len(leads) if len(leads) in shape[1:] else min(shape[1:])) else "first"


def _guess_layout(shape: tuple[int, ...]) -> str:
    if len(shape) < 2:
        return "last"
    first, last = shape[0], shape[-1]
    if len(shape) == 4:
        return "first" if first < last else "last"
    for layout, size, other in (("last", last, first), ("first", first, last)):
        if size <= min(4, other) or (len(shape) == 2 and size <= 16 and other >= 4 * size):
            return layout
    return "none"


def _channels_last(array: np.ndarray, layout: str) -> np.ndarray:
    if layout == "none" or array.ndim == 1:
        return array[..., None]
    return np.moveaxis(array, 1, -1) if layout == "first" else array
