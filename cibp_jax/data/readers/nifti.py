"""NIfTI, FreeSurfer and DICOM volumes, turned to RAS and brought onto one grid."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_rows, name_shape
from cibp_jax.data.readers import dicom
from cibp_jax.data.readers.arrays import StoredVolume
from cibp_jax.errors import UserError, import_extra

SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")
DEFAULT_SIDE = 64
MAX_VOXELS = 2**29
_MOST_CROPPED = 0.05  # Of the voxels that are brighter than the mean.
_WIDEST_RATIO = 20  # Volumes that differ more in length have their voxel size in different units.
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


class Header(NamedTuple):
    """A volume as it is once turned to RAS."""

    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    channels: int
    is_bytes: bool
    is_oriented: bool


def parts(path: Path, spec: InputSpec) -> list[Path]:
    return dicom.files(path)


def inspect(path: Path) -> Header:
    return _turn(_open(path), "RAS")[1]


def plan(headers: list[Header], options: DataOptions) -> tuple[InputSpec, list[str]]:
    """The grid that holds every volume whole. Sizes in millimetres are kept, so a larger head stays larger."""
    if options.input_shape and len(options.input_shape) != 3:
        raise UserError("--input_shape must be x,y,z for volumes.")
    orientation = _choose_orientation(headers, options.orientation)
    headers = [_as_oriented(header, orientation) for header in headers]
    sizes = np.array([header.voxel_size for header in headers])
    extent = (sizes * [header.shape for header in headers]).max(axis=0)
    _refuse_other_units(headers, extent)
    natural = np.maximum(np.median(sizes, axis=0), extent.max() / DEFAULT_SIDE)
    shape = options.input_shape or tuple(max(1, round(side)) for side in extent / natural)
    voxel_size = tuple((extent / shape).tolist())
    dtype = "uint8" if all(header.is_bytes for header in headers) else "float32"
    note = (
        f"Inputs are volumes turned to RAS and centred on a grid of {name_shape(shape)} voxels of "
        f"{name_shape(f'{size:.3g}' for size in voxel_size)} mm. --input_shape changes the grid. "
        "They are not registered, and their intensities are not normalised one by one."
    )
    if orientation == "stored":
        note += " None states its orientation, so all are taken to be stored alike."
    shape = (*shape, headers[0].channels)
    return InputSpec("nifti", shape, dtype, voxel_size=voxel_size, orientation=orientation), [note]


def prepare(headers: list[Header], spec: InputSpec) -> tuple[str, list[str]]:
    if not spec.voxel_size:
        raise UserError("The model was not trained on volume files, so it has no grid to put them on. Pass an array.")
    if not spec.orientation.isupper():
        stated = spec.orientation == "header"
        if rows := [row for row, header in enumerate(headers) if header.is_oriented != stated]:
            raise UserError(
                f"The volumes of {name_rows(rows)} state {'no' if stated else 'an'} orientation, unlike those of "
                "training, so left and right may be swapped. Save them alike, or train with --orientation."
            )
    _refuse_other_units(headers, np.multiply(spec.voxel_size, spec.shape[:3]))
    return spec.dtype if all(header.is_bytes for header in headers) else "float32", []


def decode(path: Path, spec: InputSpec) -> np.ndarray:
    stored = _open(path)
    turn, header = _turn(stored, spec.orientation)
    if header.channels != spec.shape[-1]:
        raise ValueError(f"it holds {header.channels} volume(s), where {spec.shape[-1]} are expected")
    voxels = import_extra("nibabel", "nifti").apply_orientation(stored.read().reshape(*stored.shape[:3], -1), turn)
    step = np.divide(spec.voxel_size, header.voxel_size)
    _refuse_cropping(voxels, step * np.add(spec.shape[:3], 1), header, spec)
    if header.shape != spec.shape[:3] or not np.allclose(step, 1, atol=1e-4):
        voxels = np.stack([_resample(volume, step, spec.shape[:3]) for volume in np.moveaxis(voxels, -1, 0)], axis=-1)
    return (np.rint(voxels) if header.is_bytes and spec.dtype == "uint8" else voxels)[None]


def _open(path: Path) -> StoredVolume:
    volume = _open_nibabel(path) if path.name.lower().endswith(SUFFIXES) else dicom.open_volume(path)
    if len(volume.shape) < 3:
        raise ValueError(f"it has the shape {volume.shape}, and a volume needs three axes")
    if math.prod(volume.shape) > MAX_VOXELS:
        raise ValueError(f"it has {name_shape(volume.shape)} voxels, over the limit of {MAX_VOXELS:,}")
    return volume


def _open_nibabel(path: Path) -> StoredVolume:
    image = import_extra("nibabel", "nifti").load(path)
    affine, is_oriented = image.affine.copy(), True
    if "sform_code" in image.header:
        is_oriented = bool(image.header["sform_code"] or image.header["qform_code"])
        affine[:3] *= _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    is_bytes = image.get_data_dtype() == np.uint8 and (image.dataobj.slope, image.dataobj.inter) == (1, 0)
    shape = tuple(map(int, image.shape))
    return StoredVolume(shape, affine, is_oriented, is_bytes, lambda: image.get_fdata(dtype=np.float32))


def _turn(volume: StoredVolume, assumed: str) -> tuple[np.ndarray, Header]:
    """How nibabel turns a volume to RAS, and what it is then. `assumed` holds if its header names no axes."""
    nibabel = import_extra("nibabel", "nifti")
    turn = nibabel.io_orientation(volume.affine) if volume.is_oriented else _assumed_turn(assumed)
    sizes = nibabel.affines.voxel_sizes(volume.affine)
    if np.isnan(turn).any() or not np.all(sizes > 0):
        raise ValueError("its header gives no usable orientation or voxel size")
    axes = np.argsort(turn[:, 0])
    shape, channels = tuple(volume.shape[axis] for axis in axes), math.prod(volume.shape[3:])
    return turn, Header(shape, tuple(sizes[axes]), channels, volume.is_bytes, volume.is_oriented)


def _assumed_turn(orientation: str) -> np.ndarray:
    codes = orientation if orientation.isupper() else "RAS"
    return import_extra("nibabel", "nifti").orientations.axcodes2ornt(tuple(codes))


def _as_oriented(header: Header, orientation: str) -> Header:
    if header.is_oriented:
        return header
    axes = np.argsort(_assumed_turn(orientation)[:, 0])
    shape, sizes = (tuple(values[axis] for axis in axes) for values in (header.shape, header.voxel_size))
    return header._replace(shape=shape, voxel_size=sizes)


def _choose_orientation(headers: list[Header], asked: str | None) -> str:
    if asked:
        if sorted(asked.upper().translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
            raise UserError(f"--orientation={asked} must have one each of R or L, A or P, and S or I, such as LPS.")
        return asked.upper()
    rows = [row for row, header in enumerate(headers) if not header.is_oriented]
    if 0 < len(rows) < len(headers):
        raise UserError(
            f"The volumes of {name_rows(rows)} state no orientation, so left and right may be swapped against the "
            "others. Say where their axes point with --orientation, such as --orientation=RAS."
        )
    return "stored" if rows else "header"


def _refuse_other_units(headers: list[Header], extent: np.ndarray) -> None:
    lengths = np.array([np.multiply(header.shape, header.voxel_size).max() for header in headers])
    if len(rows := np.flatnonzero(lengths * _WIDEST_RATIO < extent.max())):
        raise UserError(
            f"The volume in {name_rows(rows[:1])} is {lengths[rows[0]]:.3g} mm long, where others reach "
            f"{extent.max():.3g} mm. Correct the voxel size or its unit in the headers that have it wrong."
        )


def _refuse_cropping(voxels: np.ndarray, reach: np.ndarray, header: Header, spec: InputSpec) -> None:
    """A margin of background may go. `reach` is the grid's length along each axis, in these voxels."""
    margins = np.maximum(np.ceil((header.shape - reach) / 2), 0).astype(int)
    if not margins.any():
        return
    bright = voxels > voxels.mean()
    kept = bright[tuple(slice(margin, side - margin) for margin, side in zip(margins, header.shape, strict=True))]
    if (lost := 1 - kept.sum() / bright.sum() if bright.any() else 0) > _MOST_CROPPED:
        extent = name_shape(f"{side:.3g}" for side in np.multiply(spec.voxel_size, spec.shape[:3]))
        raise ValueError(
            f"{lost:.0%} of what it shows lies beyond the model's grid of {extent} mm. Check its voxel size, "
            "and crop it as the training volumes were"
        )


def _resample(volume: np.ndarray, step: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Samples every `step` voxels about the centre, after smoothing away what the coarser grid cannot hold."""
    smooth = ndimage.gaussian_filter(volume, np.maximum(step - 1, 0) / 2, mode="nearest")
    offset = (np.subtract(volume.shape, 1) - step * np.subtract(shape, 1)) / 2
    return ndimage.affine_transform(smooth, np.diag(step), offset, output_shape=shape, order=1, mode="grid-constant")
