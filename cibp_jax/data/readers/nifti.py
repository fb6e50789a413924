"""NIfTI volumes, turned to RAS and brought onto one grid."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_rows, name_shape
from cibp_jax.errors import Caution, UserError, import_extra

DEFAULT_SIDE = 64
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


class Header(NamedTuple):
    """A volume as it is once turned to RAS."""

    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    channels: int
    is_bytes: bool


def parts(path: Path) -> list[Path]:
    return [path]


def inspect(path: Path) -> Header:
    return _open(path)[2]


def plan(headers: list[Header], options: DataOptions) -> tuple[InputSpec, list[str]]:
    """The grid that holds every volume whole. Sizes in millimetres are kept, so a larger head stays larger."""
    if options.input_shape and len(options.input_shape) != 3:
        raise UserError("--input_shape must be x,y,z for NIfTI volumes.")
    sizes = np.array([header.voxel_size for header in headers])
    extent = (sizes * [header.shape for header in headers]).max(axis=0)
    natural = np.maximum(np.median(sizes, axis=0), extent.max() / DEFAULT_SIDE)
    shape = options.input_shape or tuple(max(1, round(side)) for side in extent / natural)
    voxel_size = tuple((extent / shape).tolist())
    dtype = "uint8" if all(header.is_bytes for header in headers) else "float32"
    note = (
        f"Inputs are volumes turned to RAS and centred on a grid of {name_shape(shape)} voxels of "
        f"{name_shape(f'{size:.3g}' for size in voxel_size)} mm. --input_shape changes the grid. "
        "They are not registered, and their intensities are not normalised one by one."
    )
    return InputSpec("nifti", (*shape, headers[0].channels), dtype, voxel_size=voxel_size), [note]


def prepare(headers: list[Header], spec: InputSpec) -> tuple[str, list[str]]:
    if not spec.voxel_size:
        raise UserError("The model was not trained on NIfTI files, so it has no grid to put them on. Pass an array.")
    reach = np.multiply(spec.voxel_size, np.add(spec.shape[:3], 1))
    rows = [row for row, header in enumerate(headers) if any(np.multiply(header.shape, header.voxel_size) > reach)]
    notes = [Caution(f"the volumes of {name_rows(rows)} reach beyond the model's grid and were cropped.")]
    return spec.dtype if all(header.is_bytes for header in headers) else "float32", notes if rows else []


def decode(path: Path, spec: InputSpec) -> np.ndarray:
    image, orientation, header = _open(path)
    if header.channels != spec.shape[-1]:
        raise ValueError(f"it holds {header.channels} volume(s), where {spec.shape[-1]} are expected")
    voxels = image.get_fdata(dtype=np.float32).reshape(*image.shape[:3], -1)
    voxels = import_extra("nibabel", "nifti").apply_orientation(voxels, orientation)
    step = np.divide(spec.voxel_size, header.voxel_size)
    if header.shape != spec.shape[:3] or not np.allclose(step, 1, atol=1e-4):
        voxels = np.stack([_resample(volume, step, spec.shape[:3]) for volume in np.moveaxis(voxels, -1, 0)], axis=-1)
    return (np.rint(voxels) if header.is_bytes and spec.dtype == "uint8" else voxels)[None]


def _open(path: Path) -> tuple[Any, np.ndarray, Header]:
    nibabel = import_extra("nibabel", "nifti")
    image = nibabel.load(path)
    if len(image.shape) < 3:
        raise ValueError(f"it has the shape {image.shape}, and a volume needs three axes")
    orientation = nibabel.io_orientation(image.affine)
    axes = np.argsort(orientation[:, 0])
    sizes = nibabel.affines.voxel_sizes(image.affine) * _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    if np.isnan(orientation).any() or not np.all(sizes > 0):
        raise ValueError("its header gives no usable orientation or voxel size")
    is_bytes = image.get_data_dtype() == np.uint8 and (image.dataobj.slope, image.dataobj.inter) == (1, 0)
    shape = tuple(image.shape[axis] for axis in axes)
    return image, orientation, Header(shape, tuple(sizes[axes]), int(np.prod(image.shape[3:])), is_bytes)


def _resample(volume: np.ndarray, step: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Samples every `step` voxels about the centre, after smoothing away what the coarser grid cannot hold."""
    smooth = ndimage.gaussian_filter(volume, np.maximum(step - 1, 0) / 2, mode="nearest")
    offset = (np.subtract(volume.shape, 1) - step * np.subtract(shape, 1)) / 2
    return ndimage.affine_transform(smooth, np.diag(step), offset, output_shape=shape, order=1, mode="grid-constant")
