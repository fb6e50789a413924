import os
from pathlib import Path

import pytest

from cibp_jax.config.paths import cache_root

# Four simulated devices, set before JAX is imported. Compiled programs are kept apart from the user's own.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("CIBP_CACHE_DIR", str(cache_root() / "tests"))
# Most tests spend longer compiling than running. The modules below are the other way round.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
COMPUTE_BOUND = ("test_backbone", "test_reference_features", "test_tutorials", "test_vae")


@pytest.fixture(autouse=True, scope="module")
def optimised_where_it_pays(request):
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", before and request.path.stem not in COMPUTE_BOUND)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("CIBP_DATA_DIR"):
        pytest.skip("Set CIBP_DATA_DIR to a folder with mnist, ptbxl, nih_cxr, ixi_t1 and ixi_fs (see BUILD.md).")
    return Path(os.environ["CIBP_DATA_DIR"])
