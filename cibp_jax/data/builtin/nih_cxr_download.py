"""From NIH's download of ChestX-ray8 to nih_cxr.csv and a folder of small pictures."""

import os
from pathlib import Path

import pandas as pd
from PIL import Image

from cibp_jax.data.atomic import replacing
from cibp_jax.data.builtin.nih_cxr import CREDIT, PAGE, SIDE, TABLE
from cibp_jax.data.builtin.source import read_csv, require_folder
from cibp_jax.data.readers.files import map_files
from cibp_jax.data.table import write_csv
from cibp_jax.errors import UserError

_TABLES = ("Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv")
_COLUMNS = {"Image Index": "image", "Patient ID": "patient", "Patient Age": "age", "View Position": "view"}
_FINDINGS = ("Pneumonia", "Infiltration", "Edema", "Effusion", "Atelectasis")
_PER_CLASS = 500
_OLDEST = 110  # The table of 2017 has ages of up to 414.


def prepare_nih_cxr(download_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str]) -> list[str]:
    """Writes up to 500 pictures with pneumonia and 500 with no finding. Returns lines that say what was done."""
    origin = f"Download {_TABLES[0]} and some or all of the archives in images/ from {PAGE}, and unpack them there."
    folder = require_folder(download_dir, "nih_cxr", *_TABLES, origin=origin)
    listed = _read_table(next(folder / name for name in _TABLES if (folder / name).is_file()))
    files = {path.name: path for path in sorted(folder.glob("**/*.png", recurse_symlinks=True))}
    usable = listed[listed["image"].isin(files) & listed["age"].between(0, _OLDEST)]
    if usable["pneumonia"].nunique() < 2:
        raise UserError(f"{folder} needs PNG pictures both with pneumonia and with no finding. {origin}")
    chosen = usable.sample(frac=1, random_state=0).groupby("pneumonia").head(_PER_CLASS).sort_index()
    output = Path(output_dir).expanduser()

    def shrink(path: Path) -> str:
        name = f"images/{path.stem}.jpg"
        with Image.open(path, formats=["PNG"]) as picture, replacing(output / name) as draft:
            picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(draft, quality=92)
        return name

    write_csv(chosen.assign(image=list(map_files(shrink, [files[name] for name in chosen["image"]]))), output / TABLE)
    lines = [f"Wrote {len(chosen):,} pictures, {chosen['pneumonia'].sum():,} of them with pneumonia, to {output}."]
    if left := len(listed) - len(usable):
        lines.append(f"Left out {left:,} picture(s) that are not in the download, or have an impossible age.")
    return [*lines, CREDIT]


def _read_table(path: Path) -> pd.DataFrame:
    """The pictures with pneumonia or with no finding."""
    entries = read_csv(path, *_COLUMNS, "Finding Labels").rename(columns={"Patient Gender": "Patient Sex"})
    if "Patient Sex" not in entries:
        raise UserError(f"{path} has no column 'Patient Sex' or 'Patient Gender'.")
    found = entries["Finding Labels"].str.get_dummies("|").reindex(columns=[*_FINDINGS, "No Finding"], fill_value=0)
    table = entries[list(_COLUMNS)].rename(columns=_COLUMNS)
    table.insert(3, "sex", entries["Patient Sex"])
    table["age"] = pd.to_numeric(table["age"].astype(str).str.removesuffix("Y"), errors="coerce").astype("Int64")
    table = table.join(found[list(_FINDINGS)].rename(columns=str.lower))
    return table[(found["Pneumonia"] + found["No Finding"]) > 0]
