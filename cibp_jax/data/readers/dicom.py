"""DICOM files: a picture, or a volume as a folder of slices or one file of many frames.

Headers name patients, and so may a library's messages and the files in a folder. None of that is passed on.
"""

import contextlib
import functools
import logging
import math
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.readers.arrays import StoredVolume
from cibp_jax.errors import UserError, import_extra

SUFFIXES = (".dcm", ".dicom", ".ima")
MAX_FILE_BYTES = 2**31
MAX_FRAME_PIXELS = 2**27
MAX_SERIES_FILES = 10_000
_PREAMBLE = 128
_MEASURED = ("CT", "MR", "PT", "NM")  # Their values do not span the stored range from black to white.
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


class Damaged(ValueError):
    """A fault of a file, in our own words."""


class Picture(NamedTuple):
    """What a header says of the pixels."""

    size: tuple[int, int]
    frames: int
    coloured: bool
    is_bytes: bool  # Whether the decoded values run from 0 to 255.
    white: int | None  # The top of their range, unless they are measurements such as Hounsfield units.


class _Slice(NamedTuple):
    picture: Picture
    series: str
    position: np.ndarray | None  # (3,) mm, of the first pixel
    directions: np.ndarray | None  # (2, 3), along a row and down a column
    spacing: tuple[float, float, float]  # mm between rows, columns and slices


def is_dicom(path: Path) -> bool:
    """Whether `path` is a folder, or a file with the suffix or the signature of DICOM."""
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        return True
    with path.open("rb") as stream:
        return stream.read(_PREAMBLE + 4)[_PREAMBLE:] == b"DICM"


def files(path: Path) -> list[Path]:
    """The file itself, or the DICOM files in and below a folder."""
    if not path.is_dir():
        return [path]
    found = []
    for file in path.rglob("*"):
        if file.is_file() and not file.name.upper().startswith((".", "DICOMDIR")) and is_dicom(file):
            found.append(file)
        if len(found) > MAX_SERIES_FILES:
            raise Damaged(f"it is over the limit of {MAX_SERIES_FILES:,} DICOM files. Name the folder of one series")
    if not found:
        raise Damaged("it is a folder with no DICOM files")
    return sorted(found)


@contextlib.contextmanager
def opened(file: Path) -> Iterator[Any]:
    """The file's data set. Its pixels are read only if they are asked for."""
    pydicom = import_extra("pydicom", "dicom")
    try:
        _check_size(file)
        dataset = pydicom.dcmread(file, defer_size="64 KB", force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:  # Old files have no header of their own.
            syntaxes = (pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian)
            dataset.file_meta.TransferSyntaxUID = syntaxes[dataset.original_encoding[0]]
        yield dataset
    except Damaged, UserError:
        raise
    except OSError as error:
        raise Damaged(error.strerror or "it is cut short") from None
    except Exception:
        raise Damaged("it is damaged, cut short or not DICOM") from None


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops pydicom's warnings, which quote the header. It is not thread-safe, so it goes around the threads."""
    logger = logging.getLogger("pydicom")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    finally:
        logger.disabled = was_disabled


def is_volume(path: Path) -> bool:
    return _only_picture(path) is None


def inspect_picture(path: Path) -> Picture:
    if (picture := _only_picture(path)) is None:
        raise Damaged("it is a volume, where a picture is expected")
    return picture


def _only_picture(path: Path) -> Picture | None:
    """None if there are several files or frames."""
    first, *others = files(path)
    with opened(first) as dataset:
        return None if others or (picture := _picture(dataset)).frames > 1 else picture


def read_frames(file: Path) -> np.ndarray:
    """(frames, height, width, channels) float32: rescaled, in RGB if coloured, and brighter where larger."""
    pixels = import_extra("pydicom.pixels", "dicom")
    with opened(file) as dataset:
        picture = _picture(dataset)
        stored = _decompress(dataset).reshape(picture.frames, *picture.size, -1)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(stored[..., 0], dataset)[..., :3]
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.float32)
        if dataset.PhotometricInterpretation == "MONOCHROME1":
            stored = (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - stored
        if dataset.get("ModalityLUTSequence"):
            return pixels.apply_modality_lut(stored, dataset).astype(np.float32)
        frames = stored.astype(np.float32)
        for index, frame in enumerate(frames):
            slope, intercept = _rescaling(dataset, index)
            frame[...] = frame * slope + intercept
        return frames


def open_volume(path: Path) -> StoredVolume:
    """The slices of one series in their order in space, whatever their files are called."""
    found = files(path)
    slices: list[_Slice] = []
    with_pixels = []
    for file in found:
        with _naming(file, found), opened(file) as dataset:
            if len(found) == 1 or not _is_document(dataset):
                slices += _slices(dataset)
                with_pixels.append(file)
    if len(slices) < 2:
        raise Damaged("it is a single picture, where a volume is expected")
    if (count := len({each.series for each in slices})) > 1:
        raise Damaged(f"it holds {count} series. Give each series a folder of its own")
    first = slices[0]
    if any(each.picture.size != first.picture.size for each in slices):
        raise Damaged("its slices differ in size")
    order, affine = _arrange(slices, len(with_pixels))
    shape = (*first.picture.size, len(slices), 3 if first.picture.coloured else 1)
    read = functools.partial(_read_series, with_pixels, order)
    return StoredVolume(shape, affine, first.directions is not None, False, read)


def _read_series(found: list[Path], order: np.ndarray) -> np.ndarray:
    frames: list[np.ndarray] = []
    for file in found:
        with _naming(file, found):
            frames.extend(read_frames(file))
    return np.stack([frames[index] for index in order], axis=2)


@contextlib.contextmanager
def _naming(file: Path, found: list[Path]) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        if len(found) == 1:
            raise
        raise Damaged(f"of its {len(found)} files in order of name, number {found.index(file) + 1}: {error}") from None


def _check_size(file: Path) -> None:
    pydicom = import_extra("pydicom", "dicom")
    size = file.stat().st_size
    with contextlib.suppress(pydicom.errors.InvalidDicomError):
        meta = pydicom.filereader.read_file_meta_info(file)
        if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
            inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
            with file.open("rb") as stream:
                stream.seek(_PREAMBLE + 16 + meta.FileMetaInformationGroupLength)
                while size <= MAX_FILE_BYTES and (block := stream.read(2**16)):
                    size += len(inflater.decompress(block))
    if size > MAX_FILE_BYTES:
        raise Damaged(f"it is over the limit of {MAX_FILE_BYTES / 2**30:g} GiB, unpacked")


def _is_document(dataset: Any) -> bool:
    """A report or the like, which exports put beside the slices. A slice that is cut short is none."""
    return dataset.get("Modality") in ("SR", "PR", "KO", "DOC", "RTSTRUCT", "RTPLAN", "REG")


def _picture(dataset: Any) -> Picture:
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Damaged("it holds no picture. It may be cut short, or not DICOM")
    size, frames = (int(dataset.Rows), int(dataset.Columns)), int(dataset.get("NumberOfFrames") or 1)
    if math.prod(size) > MAX_FRAME_PIXELS or frames > 10 * MAX_SERIES_FILES:
        raise Damaged(f"it is over the limit of {MAX_FRAME_PIXELS:,} pixels or {10 * MAX_SERIES_FILES:,} frames")
    has_palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
    coloured = has_palette or dataset.SamplesPerPixel > 1
    is_plain = _rescaling(dataset, 0) == (1, 0) and not dataset.get("ModalityLUTSequence")
    white = None
    if is_plain and dataset.get("PixelRepresentation") == 0:
        white = 255 if has_palette else 2**dataset.BitsStored - 1
    is_measured = not coloured and dataset.get("Modality") in _MEASURED
    return Picture(size, frames, coloured, white == 255 and not is_measured, None if is_measured else white)


def _decompress(dataset: Any) -> np.ndarray:
    pixels = import_extra("pydicom.pixels", "dicom")
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return pixels.pixel_array(dataset)
    decoder = pixels.get_decoder(syntax)
    if not decoder.is_available:
        raise Damaged(f'it is compressed as {syntax.name}. In the cibp_jax checkout, run: pip install ".[dicom]"')
    # GDCM comes last, since a damaged file can make it end the process.
    plugin = min(decoder.available_plugins, key=lambda name: (name == "gdcm", name == "pillow"))
    try:
        return pixels.pixel_array(dataset, decoding_plugin=plugin)
    except RuntimeError:
        raise Damaged(f"its pixels, compressed as {syntax.name}, are damaged or of a form that is not read") from None


def _of_frame(dataset: Any, frame: int, group: str, name: str) -> Any:
    """A tag from the frame's own functional group, or else the shared one, or else the file."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if (items := dataset.get(sequence)) and (found := items[index].get(group)) and name in found[0]:
            return found[0].get(name)
    return dataset.get(name)


def _rescaling(dataset: Any, frame: int) -> tuple[float, float]:
    tag = functools.partial(_of_frame, dataset, frame, "PixelValueTransformationSequence")
    return float(tag("RescaleSlope") or 1), float(tag("RescaleIntercept") or 0)


def _slices(dataset: Any) -> Iterator[_Slice]:
    picture = _picture(dataset)
    for frame in range(picture.frames):
        measure = functools.partial(_of_frame, dataset, frame, "PixelMeasuresSequence")
        rows, columns = map(float, measure("PixelSpacing") or (1, 1))
        gap = float(measure("SpacingBetweenSlices") or measure("SliceThickness") or rows)
        position = _of_frame(dataset, frame, "PlanePositionSequence", "ImagePositionPatient")
        cosines = _of_frame(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        directions = np.array(cosines, float).reshape(2, 3) if cosines else None
        place = np.array(position, float) if position else None
        if directions is not None and picture.frames > 1 and "PerFrameFunctionalGroupsSequence" not in dataset:
            offsets = dataset.get("GridFrameOffsetVector")  # Such a file places only its first frame.
            place = np.cross(*directions) * (float(offsets[frame]) if offsets else frame * gap)
        yield _Slice(picture, str(dataset.get("SeriesInstanceUID")), place, directions, (rows, columns, abs(gap)))


def _arrange(slices: list[_Slice], file_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The order of the slices, and the affine from (row, column, slice) to RAS millimetres."""
    first = slices[0]
    if file_count == 1 and first.directions is None:
        return np.arange(len(slices)), np.diag([*first.spacing, 1])
    if first.directions is None or any(each.position is None or each.directions is None for each in slices):
        raise Damaged("its slices do not say where they lie (ImagePositionPatient, ImageOrientationPatient)")
    if np.ptp(np.array([each.directions for each in slices]), axis=0).max() > 0.01:
        raise Damaged("its slices are not parallel. Take any localiser out of the folder")
    normal = np.cross(*first.directions)
    depths = np.array([each.position for each in slices]) @ normal
    order = np.argsort(depths)
    gaps = np.diff(depths[order])
    if gaps.min() < 1e-3:
        raise Damaged("several of its slices lie in one place, as echoes or time points do. Convert it to NIfTI")
    if np.ptp(gaps) > 0.2 * np.median(gaps):
        raise Damaged(f"its slices lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart. Is one missing?")
    affine = np.eye(4)
    along_row, down_column = first.directions
    affine[:3, :3] = np.column_stack([down_column, along_row, normal]) * [*first.spacing[:2], gaps.mean()]
    return order, _LPS_TO_RAS @ affine
