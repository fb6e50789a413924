"""The package is described in setup.cfg. This only says why a newer Python is refused, which pip would not."""

import sys

if sys.version_info >= (3, 15):
    sys.exit(
        "cibp_jax needs Python 3.14, because two libraries have no build for later versions: array_record, which "
        "tensorflow-datasets needs, and dm-tree, which distrax needs. Use Python 3.14, or run launch/quickstart.sh, "
        "which finds or fetches it."
    )

from setuptools import setup

setup()
