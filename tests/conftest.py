import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("CIBP_DATA_DIR"):
        pytest.skip("Set CIBP_DATA_DIR to a folder with mnist, ptbxl, ixi_t1 and ixi_fs (see BUILD.md).")
    return Path(os.environ["CIBP_DATA_DIR"])
