import os
from pathlib import Path

import pytest

from cibp_jax.config.paths import cache_root

# Four simulated devices, set before JAX is imported. Compiled programs are kept apart from the user's own.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("CIBP_CACHE_DIR", str(cache_root() / "tests"))


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("CIBP_DATA_DIR"):
        pytest.skip("Set CIBP_DATA_DIR to a folder with mnist, ptbxl, ixi_t1 and ixi_fs (see BUILD.md).")
    return Path(os.environ["CIBP_DATA_DIR"])
