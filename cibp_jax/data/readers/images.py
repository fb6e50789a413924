"""PNG, JPEG, TIFF, BMP and DICOM pictures, brought to one size, depth and number of colours."""

import collections
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_rows, name_shape
from cibp_jax.data.readers import dicom
from cibp_jax.errors import UserError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
SHRUNK_SIDE, LARGEST_KEPT_SIDE = 224, 256  # Pretrained networks read 224 pixels.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_DEPTHS = {"uint8": "8-bit", "uint16": "16-bit", "float32": "floating-point"}
_SENSOR_BITS = (8, 10, 12, 14, 16)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Header(NamedTuple):
    size: tuple[int, int]
    coloured: bool
    dtype: str
    white: int | None  # The top of the range of values, if the file states it.


def parts(path: Path, spec: InputSpec) -> list[Path]:
    return dicom.files(path)


def inspect(path: Path) -> Header:
    if _is_dicom(path):
        picture = dicom.inspect_picture(path)
        return Header(picture.size, picture.coloured, "uint8" if picture.is_bytes else "float32", picture.white)
    with Image.open(path, formats=_FORMATS) as image:
        # Pillow turns a TIFF itself. The base class reads only the header, where that of PNG would decode the picture.
        sideways = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) > 4
        size = (image.width, image.height) if sideways else (image.height, image.width)
        dtype = "uint16" if image.mode.startswith("I;16") else "float32" if image.mode in ("I", "F") else "uint8"
        return Header(size, Image.getmodebase(image.mode) != "L", dtype, 255 if dtype == "uint8" else None)


def plan(headers: list[Header], options: DataOptions) -> tuple[InputSpec, list[str]]:
    """The median size, shrunk if it is large, and 8 bits unless all pictures share another depth."""
    if options.input_shape and len(options.input_shape) != 2:
        raise UserError("--input_shape must be height,width for pictures.")
    median = np.median([header.size for header in headers], axis=0)
    shrink = SHRUNK_SIDE / median.min() if median.min() > LARGEST_KEPT_SIDE else 1
    size = options.input_shape or tuple(round(side * shrink) for side in median.tolist())
    dtypes = {header.dtype for header in headers}
    dtype = headers[0].dtype if len(dtypes) == 1 else "uint8"
    whites = collections.Counter(header.white for header in headers)
    white = None if dtype == "uint8" else max(whites, key=lambda value: (whites[value], value or 0))
    coloured = any(header.coloured for header in headers)
    notes = [f"Inputs are {_DEPTHS[dtype]} {'colour' if coloured else 'grey'} pictures of {name_shape(size)}."]
    if resized := sum(header.size != size for header in headers):
        notes.append(f"{resized:,} picture(s) of other sizes are resized. --input_shape=HEIGHT,WIDTH changes the size.")
    if len(dtypes) > 1:
        notes.append("The pictures differ in depth, so each is scaled from its own range to 8 bits.")
    return InputSpec("image", (*size, 3 if coloured else 1), dtype, white=white), notes


def prepare(headers: list[Header], spec: InputSpec) -> tuple[str, list[str]]:
    if len(spec.shape) != 3 or spec.shape[-1] not in (1, 3) or spec.dtype not in _DEPTHS:
        raise UserError(f"The model was trained on {spec.dtype} arrays of {name_shape(spec.shape)}, not on pictures.")
    notes = []
    if spec.source != "image" and (rows := [row for row, each in enumerate(headers) if each.size != spec.shape[:2]]):
        notes.append(f"Resized the pictures of {name_rows(rows)} to {name_shape(spec.shape[:2])}.")
    if spec.shape[-1] == 1 and (rows := [row for row, header in enumerate(headers) if header.coloured]):
        notes.append(f"The model reads grey pictures, so those of {name_rows(rows)} are converted to their brightness.")
    return spec.dtype, notes


def decode(path: Path, spec: InputSpec) -> np.ndarray:
    height, width, channels = spec.shape
    header = inspect(path)
    if _is_dicom(path):
        pixels = dicom.read_frames(dicom.files(path)[0])[0]
    else:
        with Image.open(path, formats=_FORMATS) as stored:
            if stored.format == "TIFF" and getattr(stored, "n_frames", 1) > 1:
                raise ValueError("it is a stack of pictures. Save volumes as NIfTI or .npy")
            image = ImageOps.exif_transpose(stored)
        if header.dtype == "uint8":
            image = image.convert("RGB" if channels == 3 else "L")
        pixels = np.atleast_3d(np.asarray(image))
    if pixels.shape[-1] > channels:
        pixels = pixels @ _LUMA[:, None]
    if not np.isfinite(pixels).all():
        return pixels  # The caller names the fault.
    pixels = _to_depth(pixels, header, spec)
    planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels, -1, 0)]
    pixels = np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], -1)
    return np.broadcast_to(np.rint(pixels) if spec.dtype == "uint16" else pixels, (1, *spec.shape))


def _is_dicom(path: Path) -> bool:
    return path.suffix.lower() not in SUFFIXES


def _to_depth(pixels: np.ndarray, header: Header, spec: InputSpec) -> np.ndarray:
    """The pixels on the scale of `spec`: as bytes if it has bytes, and otherwise as float32."""
    if spec.dtype == "uint8":
        if pixels.dtype == np.uint8:
            return pixels
        black, white = (0, header.white) if header.white else _likely_range(pixels)
        return np.rint((pixels.astype(np.float32) - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    if header.white and spec.white:
        return pixels.astype(np.float32) * np.float32(spec.white / header.white)
    if header.dtype != spec.dtype:
        raise ValueError(
            f"it is {_DEPTHS[header.dtype]}, but the model was trained on {_DEPTHS[spec.dtype]} values whose range "
            "their files do not state. Save it as they were saved"
        )
    return pixels.astype(np.float32)


def _likely_range(pixels: np.ndarray) -> tuple[float, float]:
    """Black and white where a file does not say. A sensor of 12 bits fills little of a 16-bit file."""
    low, high = float(pixels.min()), float(pixels.max())
    if low < 0 or high >= 2**16:
        return low, max(high, low + 1)
    if pixels.dtype.kind == "f" and high <= 1:
        return 0, 1
    if not (pixels % 257).any() or not (pixels % 256).any():  # It was widened from 8 bits.
        return 0, 2**16 - 1
    return 0, next(2**bits - 1 for bits in _SENSOR_BITS if high < 2**bits)
