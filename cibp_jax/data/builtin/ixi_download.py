"""From the IXI download (T1 scans and IXI.xls) to t1_32.npz and subjects.csv.

Nothing here finds a brain inside a head. Scans that another tool has skull-stripped give `brain_ml`. Scans as they
are downloaded keep their skull and face, and give `head_ml`, the volume of the top of the head.
"""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from cibp_jax.data.builtin.source import read_csv, save_arrays
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.readers import nifti
from cibp_jax.data.readers.files import map_files
from cibp_jax.data.table import write_csv
from cibp_jax.errors import UserError, import_extra

_SIDE, _VOXEL_MM, _SAMPLES = 32, 6, 3  # Each voxel is the mean of 3³ samples.
_CRANIUM_MM = 130  # Below this depth from the crown, size depends on how much neck was scanned.
_SCAN = re.compile(r"(?P<subject>IXI(?P<number>\d+)-(?P<site>[A-Za-z]+)-\d+)[-_]T1(?P<rest>.*)\.nii(\.gz)?")
_SEX = "SEX_ID (1=m, 2=f)"


def prepare_ixi(download_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str]) -> list[str]:
    """Writes a 32³ volume for every scan whose subject has an age and a sex. Returns lines that say what was done."""
    folder, output = Path(download_dir).expanduser(), Path(output_dir).expanduser()
    if output.resolve() == folder.resolve():
        raise UserError(f"Choose an output folder other than the download, {folder}.")
    scans = _find_scans(folder)
    stripped = bool(scans["stripped"].any())
    scans = scans[scans["stripped"] == stripped].drop_duplicates("subject_id")
    subjects = scans.merge(_read_demographics(folder), on="number")
    if subjects.empty:
        raise UserError(f"None of the {len(scans)} scans in {folder} has an age and a sex in the spreadsheet.")
    import_extra("nibabel", "nifti")
    volumes, sizes = zip(*map_files(lambda path: _reduce(path, stripped), list(subjects["path"])), strict=True)
    table = subjects[["subject_id", "site", "age", "sex"]].assign(**{"brain_ml" if stripped else "head_ml": sizes})
    write_csv(table, output / "subjects.csv")
    save_arrays(output / "t1_32.npz", volumes=np.stack(volumes), voxel_mm=np.array(_VOXEL_MM))
    lines = [f"Wrote {len(table)} volumes to {output}."]
    if len(table) < len(scans):
        lines.append(f"Left out {len(scans) - len(table)} scan(s) with a missing or conflicting age or sex.")
    if not stripped:
        lines.append(
            "The scans are whole heads, so the confounder is head_ml, and a network can also see the skull and face. "
            "For brains, skull-strip each scan first and save it as NAME_brain.nii.gz."
        )
    return lines


def _find_scans(folder: Path) -> pd.DataFrame:
    scans = [
        (match["subject"], int(match["number"]), match["site"], match["rest"] != "", path)
        for path in sorted(folder.rglob("IXI*.nii*"))
        if (match := _SCAN.fullmatch(path.name)) and match["rest"] in ("", "_brain")
    ]
    if not scans:
        raise UserError(
            f"{folder} has no scan named like IXI002-Guys-0828-T1.nii.gz. Unpack IXI-T1.tar from "
            "https://brain-development.org/ixi-dataset/ there, beside IXI.xls."
        )
    return pd.DataFrame(scans, columns=["subject_id", "number", "site", "stripped", "path"])


def _read_demographics(folder: Path) -> pd.DataFrame:
    """One age and sex for each subject number. The spreadsheet repeats some subjects, not always alike."""
    if (sheet := folder / "IXI.xls").is_file():
        xlrd = import_extra("xlrd", "neuro")
        try:
            table = pd.read_excel(sheet, engine="xlrd", usecols=["IXI_ID", _SEX, "AGE"])
        except (xlrd.XLRDError, ValueError, OSError) as error:
            raise UserError(f"Cannot read {sheet}: {error}") from error
    elif (folder / "IXI.csv").is_file():
        table = read_csv(folder / "IXI.csv", "IXI_ID", _SEX, "AGE")
    elif (folder / "subjects.csv").is_file():
        own = read_csv(folder / "subjects.csv", "subject_id", "age", "sex")
        number = pd.to_numeric(own["subject_id"].astype(str).str.extract(r"(\d+)")[0])
        table = pd.DataFrame({"IXI_ID": number, _SEX: own["sex"].map({"M": 1, "F": 2}), "AGE": own["age"]})
    else:
        raise UserError(f"{folder} has no IXI.xls, the spreadsheet of ages and sexes on the IXI download page.")
    age = pd.to_numeric(table["AGE"], errors="coerce").round(2)
    people = pd.DataFrame({"number": table["IXI_ID"], "age": age, "sex": table[_SEX].map({1: "M", 2: "F"})})
    return people.dropna().drop_duplicates().drop_duplicates("number", keep=False)


def _reduce(path: Path, stripped: bool) -> tuple[np.ndarray, int]:
    """The scan as bytes in a 192 mm cube about the mask's centre, and the mask's volume in ml."""
    header = nifti.inspect(path)
    own_grid = InputSpec("nifti", (*header.shape, 1), "float32", voxel_size=header.voxel_size)
    scan = nifti.decode(path, own_grid)[0, ..., 0]
    if not (np.isfinite(scan).all() and (scan > 0).any()):
        raise ValueError("it is empty, or has values that are not finite")
    voxel_size = np.array(header.voxel_size)
    mask = ndimage.binary_fill_holes(scan > 0) if stripped else _cranium(scan, voxel_size)
    scan = np.clip(scan / np.percentile(scan[mask], 99), 0, 1)

    fine = _SIDE * _SAMPLES
    step = _VOXEL_MM / _SAMPLES / voxel_size
    corner = np.rint(np.array(ndimage.center_of_mass(mask)) - step * fine / 2)
    cube = ndimage.affine_transform(scan, np.diag(step), corner, output_shape=(fine,) * 3, order=1)
    coarse = cube.reshape((_SIDE, _SAMPLES) * 3).mean(axis=(1, 3, 5))
    return np.rint(255 * coarse).astype(np.uint8), round(mask.sum() * voxel_size.prod() / 1000)


def _cranium(scan: np.ndarray, voxel_size: np.ndarray) -> np.ndarray:
    """All that the scalp encloses, from the crown down to `_CRANIUM_MM`."""
    smooth = ndimage.gaussian_filter(scan, 2 / voxel_size)
    in_axial_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    pieces, _ = ndimage.label(ndimage.binary_fill_holes(smooth > 0.2 * np.percentile(smooth, 99), in_axial_plane))
    head = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    crown = np.flatnonzero(head.any(axis=(0, 1)))[-1]
    return head & (np.arange(head.shape[2]) > crown - _CRANIUM_MM / voxel_size[2])
