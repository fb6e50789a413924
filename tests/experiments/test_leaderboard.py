import numpy as np
import pytest

import cibp_jax
from cibp_jax.experiments.common.standings import Entry, RunFigures, standings


def test_the_quick_leaderboard(tmp_path):
    result = cibp_jax.reproduce("leaderboard", workdir=tmp_path, quick=True, quiet=True)
    found = result.results["ours"]["blobs"]
    assert list(found) == ["plain", "deconfound"] and "Gap, worst" in result.report.read_text()
    assert found["deconfound"]["dcor2_features"] < found["plain"]["dcor2_features"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"methods": "cvae"}, "--methods"), ({"benchmarks": "blob"}, "blobs"), ({"benchmarks": "mnist"}, "--data_dir")],
)
def test_bad_choices_are_refused(tmp_path, keywords, message):
    with pytest.raises(cibp_jax.UserError, match=message):
        cibp_jax.reproduce("leaderboard", workdir=tmp_path, **keywords)


def test_cells_count_equally_whatever_their_size():
    cells = np.repeat([0.0, 1, 2, 3], [180, 20, 20, 180])
    shortcut, perfect = np.tile(np.isin(cells, [0, 3]), (2, 1)), np.ones((2, 400), bool)
    figures = RunFigures(dcor2_features=0, dcor2_scores=0, dcor2_features_worst=0, settings=[], steps=1)
    entries = {"a": perfect, "b": shortcut}
    found = standings(
        {name: Entry(each, cells // 2, cells, np.arange(400), figures) for name, each in entries.items()}
    )["b"]
    assert found.balanced_accuracy.low < 0.9 == pytest.approx(found.balanced_accuracy.value)
    assert (found.mean_cell.value, found.worst_cell, found.against_reference.value) == (0.5, 0, -0.5)
