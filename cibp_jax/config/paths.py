"""Where the package keeps what it can make again."""

import os
from pathlib import Path


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cibp_jax"
    return Path(os.environ.get("CIBP_CACHE_DIR") or default)
