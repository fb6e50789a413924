"""The very commands of the tutorials and of the quick start."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from cibp_jax.cli.main import run
from cibp_jax.config.backbone import DEFAULT_BACKBONE
from cibp_jax.errors import UserError
from cibp_jax.nets.backbones import hub

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_commands(text):
    commands = re.findall(r"^cibp (.*)$", text, re.M)
    assert commands
    for command in commands:
        assert run(shlex.split(command)) == 0, command


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def shared_table(data_dir, name):
    if not (path := data_dir / name / f"{name}.csv").is_file():
        pytest.skip(f"CIBP_DATA_DIR has no {name}.")
    return pd.read_csv(path)


def test_the_quick_start_finds_the_scanner_and_ends_free_of_it():
    runpy.run_path(ROOT / "examples" / "scanned_digits.py")["write_study"](Path("data"))
    run_commands((ROOT / "launch" / "quickstart.sh").read_text(encoding="utf-8"))
    factors, digits = pd.read_csv("2_audit/factors.csv"), pd.read_csv("data/digits.csv")
    assert abs(factors.factor_0.corr(digits.scanner == "old")) > 0.95
    assert read("2_audit/audit.json")["unrecorded"]["factors"]["factor_0"]["detected"]
    after = read("4_audit/audit.json")
    assert after["confounders"]["scanner"]["p_value"] > 0.05 and after["scores"]["balanced_accuracy"]["value"] > 0.95
    assert len(list(Path().glob("*/report.html"))) == 4


def test_a_table_from_several_sites(data_dir):
    table = shared_table(data_dir, "ixi_fs")
    table.to_csv("ixi_fs.csv", index=False)
    table[["subject_id", "site", "age", "sex"]].to_csv("subjects.csv", index=False)
    for seed, side in enumerate(["lh", "rh"]):
        regions = table.set_index("subject_id").filter(regex=f"^{side}_").rename_axis(f"{side}.aparc.thickness")
        regions.sample(frac=1, random_state=seed).to_csv(f"{side}.tsv", sep="\t")
    run_commands((ROOT / "docs/tutorials/multi_site.md").read_text(encoding="utf-8"))
    held_out = pd.read_csv("runs/ixi/predictions.csv", index_col="subject_id")
    assert held_out.fold.tolist() == table.site.tolist() and 9 < (held_out.prediction - held_out.age).abs().mean() < 11
    for other in "ages.csv", "runs/ixi_table/predictions.csv":
        assert (pd.read_csv(other, index_col="subject_id").prediction - held_out.prediction).abs().max() < 0.01
    page = Path("runs/ixi/report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Each held-out site", "Which features matter", "Methods paragraph"))


def test_xrays(data_dir):
    table = shared_table(data_dir, "nih_cxr").sample(100, random_state=0)
    try:
        hub.locate(DEFAULT_BACKBONE)
    except UserError as error:
        pytest.skip(str(error))
    # A small download, laid out as NIH's is.
    Path("nih/images").mkdir(parents=True)
    names = [f"{Path(path).stem}.png" for path in table.image]
    for path, name in zip(table.image, names, strict=True):
        with Image.open(data_dir / "nih_cxr" / path) as picture:
            picture.save(f"nih/images/{name}")
    findings = table.loc[:, "pneumonia":].apply(lambda row: "|".join(row.index[row == 1].str.title()), axis=1)
    entries = {"Image Index": names, "Finding Labels": findings.replace("", "No Finding"), "View Position": table.view}
    entries |= {"Patient ID": table.patient, "Patient Age": table.age, "Patient Gender": table.sex}
    pd.DataFrame(entries).to_csv("nih/Data_Entry_2017_v2020.csv", index=False)

    run_commands((ROOT / "docs/tutorials/xrays.md").read_text(encoding="utf-8"))
    predictions = pd.read_csv("runs/xrays/predictions.csv").merge(
        pd.read_csv("xrays/nih_cxr.csv")[["image", "patient"]]
    )
    assert len(predictions) == 100 and predictions.groupby("patient").fold.nunique().max() == 1
    pneumonia = read("runs/xrays/metrics.json")["labels"]["pneumonia"]["methods"]["deconfound"]["performance"]
    auc = pneumonia["tests"]["test"]["audit"]["scores"]["auc"]["value"]
    assert auc > 0.7 and read("runs/xrays_audit/audit.json")["scores"]["auc"]["value"] == pytest.approx(auc, abs=0.01)
    assert "effusion: details" in Path("runs/xrays/report.html").read_text(encoding="utf-8")
