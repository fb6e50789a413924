import shutil

import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.engine.workdir import FORMAT_VERSION
from tests.engine.save_workdir import SAVED, signals


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_workdir_of_each_format_still_gives_its_predictions(version, tmp_path):
    folder = SAVED / f"format_{version}"
    shutil.unpack_archive(folder / "workdir.zip", tmp_path)
    model, expected = cibp_jax.load(tmp_path), pd.read_csv(folder / "expected.csv")
    assert model.config["format_version"] == version
    for name in model.config["methods"]:
        assert expected[name].std() > 0.01
        np.testing.assert_allclose(model.predict(expected, method=name)["p_1"], expected[name], atol=1e-4, err_msg=name)
    codes, vae = model.encode(expected, method="cibp_vae"), model.trained["cibp_vae"]
    decoded = vae.decode(vae.best, codes["task_code"], codes["confounder_code"])
    np.testing.assert_allclose(decoded[:, 0], expected["decoded"], atol=1e-4)


def test_a_saved_head_on_random_convolutions_still_gives_its_predictions(tmp_path):
    shutil.unpack_archive(SAVED / "format_2" / "signals.zip", tmp_path)
    expected = pd.read_csv(SAVED / "format_2" / "expected.csv")["signals"]
    assert expected.std() > 0.01
    np.testing.assert_allclose(cibp_jax.load(tmp_path).predict(inputs=signals()[1][:8])["p_1"], expected, atol=1e-3)
