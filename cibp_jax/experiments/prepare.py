"""`cibp prepare NAME`: from a public download to the files that --dataset reads."""

import importlib
import sys
from pathlib import Path
from typing import Any

from cibp_jax.config.options import refuse_unknown
from cibp_jax.config.reproduce import PrepareOptions
from cibp_jax.config.signature import takes
from cibp_jax.errors import UserError, unknown_name

_NAMES = ("ixi", "nih_cxr", "ptbxl")


@takes(PrepareOptions)
def prepare(name: str, **keywords: Any) -> Path:
    """Prepares `ptbxl`, `ixi` or `nih_cxr` from `download_dir`, says what it left out, and returns `output_dir`."""
    if name not in _NAMES:
        raise unknown_name("dataset to prepare", name, _NAMES)
    refuse_unknown(keywords, PrepareOptions)
    options = PrepareOptions.pick(keywords)
    if not options.download_dir or not options.output_dir:
        raise UserError(f"cibp prepare {name} needs --download_dir and --output_dir.")
    step = getattr(importlib.import_module(f"cibp_jax.data.builtin.{name}_download"), f"prepare_{name}")
    print(*step(options.download_dir, options.output_dir), sep="\n", file=sys.stderr)
    return Path(options.output_dir).expanduser()
