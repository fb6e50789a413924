"""Reports are redrawn from saved results. saved/format_1.zip holds those that release 0.2.0 wrote, and no data."""

import html
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import cibp_jax
from cibp_jax.api.saved import read_results
from cibp_jax.evaluation.records import jsonable
from tests.engine import tiny


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("saved") / "format_1.zip", tmp_path)
    return tmp_path


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        return {} if tree is None else {path: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {place: leaf for key, item in items for place, leaf in leaves(item, (*path, key)).items()}


def test_released_results_are_read_whole_and_redrawn_without_the_data(released):
    saved = json.loads((released / "metrics.json").read_text())
    assert leaves(saved).items() <= leaves(jsonable(read_results(cibp_jax.load(released).files).metrics)).items()
    page = html.unescape(cibp_jax.report(released).read_text())
    assert (
        saved["methods"]["deconfound"]["performance"]["tests"]["test"]["audit"]["confounders"]["age"]["verdict"] in page
    )
    assert "cibp_vae: reconstructions and swaps" in page


def test_damage_that_cannot_be_mended_is_named(released):
    (released / "metrics.json").write_text('{"data": 3}')
    with pytest.raises(cibp_jax.UserError, match=r"metrics.json is damaged.*To make it again"):
        cibp_jax.report(released)


def test_damaged_arrays_are_made_again(tmp_path):
    tiny.table().to_csv(tmp_path / "table.csv", index=False)
    files = tiny.train(tmp_path / "job", table=tmp_path / "table.csv", confounders=(), report=True).files
    archive, page = files.arrays_file("plain", "performance"), files.report_file.read_bytes()
    archive.write_bytes(archive.read_bytes()[:-100])
    assert cibp_jax.report(files.path).read_bytes() == page
    assert read_results(files)


def test_a_removal_job_across_sites_writes_its_predictions_and_tells_its_story(tmp_path):
    table = tiny.table().assign(site=list("abc") * 40, subject=[f"s{index}" for index in range(120)])
    job = {"table": table, "id": "subject", "holdout": "site", "method": "zafar", "steps": 100, "learning_rate": 0.03}
    model = tiny.train(tmp_path, **job, validate_every=100, lam=0)
    saved = pd.read_csv(tmp_path / "predictions.csv")
    assert saved[["subject", "fold", "y"]].to_numpy().tolist() == table[["subject", "site", "y"]].to_numpy().tolist()
    predicted = model.predict(table)
    pd.testing.assert_frame_equal(saved[predicted.columns], predicted, check_dtype=False)
    model = tiny.train(tmp_path, **job, validate_every=100, lam=0, report=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "predictions.csv"), saved)

    metrics = read_results(model.files).metrics
    performance = metrics.performances["zafar"]
    for ranking in performance.importance, metrics.unadjusted.importance:
        assert (ranking[0].feature, ranking[0].same_sign) == ("x0", 3) and ranking[0].effect > 0
    right = (saved["prediction"] == saved["y"]).groupby(saved["fold"]).mean().to_dict()
    assert {site.stratum: site.scores["accuracy"].value for site in performance.by_partition} == pytest.approx(right)
    page = html.unescape(model.files.report_file.read_text())
    assert len(model.summary) == 5 and all(line in page.partition("<details")[0] for line in model.summary[:4])
    assert "each site was held out whole" in page and "[1] Zafar MB" in page
