"""PNG, JPEG, TIFF and BMP pictures."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_rows, name_shape
from cibp_jax.errors import Caution, UserError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_DEPTHS = {"uint8": "8-bit", "uint16": "16-bit", "float32": "32-bit"}


class Header(NamedTuple):
    size: tuple[int, int]
    coloured: bool
    dtype: str


def parts(path: Path) -> list[Path]:
    return [path]


def inspect(path: Path) -> Header:
    with Image.open(path, formats=_FORMATS) as image:
        # The base class reads only the header, where that of PNG would decode the picture.
        sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) > 4
        size = (image.width, image.height) if sideways else (image.height, image.width)
        return Header(size, Image.getmodebase(image.mode) != "L", _dtype(image))


def plan(headers: list[Header], options: DataOptions) -> tuple[InputSpec, list[str]]:
    if options.input_shape and len(options.input_shape) != 2:
        raise UserError("--input_shape must be height,width for pictures.")
    first = headers[0]
    if not options.input_shape and (rows := [row for row, other in enumerate(headers) if other.size != first.size]):
        raise UserError(
            f"The picture in row 1 is {name_shape(first.size)}, but the size differs in {name_rows(rows)} "
            f"({name_shape(headers[rows[0]].size)}). Pass --input_shape=HEIGHT,WIDTH to resize them all."
        )
    if rows := [row for row, other in enumerate(headers) if other.dtype != first.dtype]:
        raise UserError(
            f"The picture in row 1 is {_DEPTHS[first.dtype]}, but the depth differs in {name_rows(rows)}, "
            "so their values are not on one scale. Save them all with one depth."
        )
    coloured = any(header.coloured for header in headers)
    size = options.input_shape or first.size
    note = f"Inputs are {_DEPTHS[first.dtype]} {'colour' if coloured else 'grey'} pictures of {name_shape(size)}."
    return InputSpec("image", (*size, 3 if coloured else 1), first.dtype), [note]


def prepare(headers: list[Header], spec: InputSpec) -> tuple[str, list[str]]:
    if len(spec.shape) != 3 or spec.shape[-1] not in (1, 3) or spec.dtype not in _DEPTHS:
        raise UserError(f"The model was trained on {spec.dtype} arrays of {name_shape(spec.shape)}, not on pictures.")
    notes = []
    if rows := [row for row, header in enumerate(headers) if header.size != spec.shape[:2]]:
        notes.append(f"Resized the pictures of {name_rows(rows)} to {name_shape(spec.shape[:2])}.")
    if spec.shape[-1] == 1 and (rows := [row for row, header in enumerate(headers) if header.coloured]):
        notes.append(Caution(f"the model was trained on grey pictures, so {name_rows(rows)} lost their colour."))
    return spec.dtype, notes


def decode(path: Path, spec: InputSpec) -> np.ndarray:
    height, width, channels = spec.shape
    with Image.open(path, formats=_FORMATS) as stored:
        if stored.format == "TIFF" and getattr(stored, "n_frames", 1) > 1:
            raise ValueError("it is a stack of pictures. Save volumes as NIfTI or .npy")
        if (dtype := _dtype(stored)) != spec.dtype:
            raise ValueError(f"it is {_DEPTHS[dtype]}, but the model was trained on {spec.dtype} values")
        image = ImageOps.exif_transpose(stored)
    if dtype == "uint8":
        image = image.convert("RGB" if channels == 3 else "L")
    else:
        image = Image.fromarray(np.asarray(image, dtype=np.float32))
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    pixels = np.rint(pixels) if dtype == "uint16" else pixels
    return np.broadcast_to(pixels.reshape(1, height, width, -1), (1, *spec.shape))


def _dtype(image: Image.Image) -> str:
    return "uint16" if image.mode.startswith("I;16") else "float32" if image.mode in ("I", "F") else "uint8"
