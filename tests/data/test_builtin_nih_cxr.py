import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin import nih_cxr, nih_cxr_download
from cibp_jax.errors import UserError

FINDINGS = ["No Finding", "Edema|Pneumonia", "Hernia", "Pneumonia", "No Finding", "No Finding", "Pneumonia"]


def download(folder, sex_column, ages):
    """As NIH's archives unpack. The last picture is in an archive that was not fetched."""
    names = [f"{index:08d}_000.png" for index in range(len(FINDINGS))]
    entries = {"Image Index": names, "Finding Labels": FINDINGS, "Patient ID": range(7), "Patient Age": ages}
    entries |= {sex_column: list("MFMFMFM"), "View Position": ["AP", "PA"] * 3 + ["AP"]}
    for index, name in enumerate(names[:-1]):
        (pictures := folder / f"images_00{index % 2}" / "images").mkdir(parents=True, exist_ok=True)
        Image.new("L", (256, 256), 30 * index).convert("RGBA" if index == 1 else "L").save(pictures / name)
    pd.DataFrame(entries).to_csv(folder / "Data_Entry_2017_v2020.csv", index=False)
    return folder


@pytest.mark.parametrize(("sex_column", "spelling"), [("Patient Sex", "{}"), ("Patient Gender", "{:03d}Y")])
def test_a_download_becomes_the_dataset(tmp_path, monkeypatch, sex_column, spelling):
    monkeypatch.setenv("CIBP_CACHE_DIR", str(tmp_path / "cache"))
    folder = download(tmp_path / "nih", sex_column, [spelling.format(age) for age in (20, 31, 42, 53, 414, 75, 86)])
    lines = nih_cxr_download.prepare_nih_cxr(folder, tmp_path / "out")
    assert "Left out 2 " in lines[1] and "NIH Clinical Center" in lines[2]
    source = nih_cxr.load(DataOptions(data_dir=tmp_path / "out"), nih_cxr.Parameters())
    assert source.table[["age", "sex", "view", "pneumonia", "edema"]].to_numpy().tolist() == [
        [20, "M", "AP", 0, 0],
        [31, "F", "PA", 1, 1],
        [53, "F", "PA", 1, 0],
        [75, "F", "PA", 0, 0],
    ]
    assert source.inputs.shape == (4, 224, 224, 1)
    np.testing.assert_allclose(source.inputs.mean((1, 2, 3)), [0, 30, 90, 150], atol=1)


def test_each_class_is_capped_and_both_are_needed(tmp_path, monkeypatch):
    folder = download(tmp_path, "Patient Sex", [50] * 7)
    monkeypatch.setattr(nih_cxr_download, "_PER_CLASS", 1)
    nih_cxr_download.prepare_nih_cxr(folder, tmp_path / "out")
    assert sorted(pd.read_csv(tmp_path / "out" / "nih_cxr.csv")["pneumonia"]) == [0, 1]
    for picture in folder.glob("images_001/images/*"):
        picture.unlink()
    with pytest.raises(UserError, match="both with pneumonia"):
        nih_cxr_download.prepare_nih_cxr(folder, tmp_path / "out")
