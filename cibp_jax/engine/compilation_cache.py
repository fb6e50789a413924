"""Keeps compiled programs on disk."""

import contextlib
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache  # JAX has no public way to replace an entry.

from cibp_jax.config.paths import cache_root

_read_entry = compilation_cache.get_executable_and_time


def use_compilation_cache() -> None:
    """Does nothing if the user has set JAX's cache up already."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        compilation_cache.get_executable_and_time = _read_or_discard


def _read_or_discard(cache_key: str, *arguments: Any, **keywords: Any) -> Any:
    """JAX writes an entry in place and never rewrites it, so one that a kill cut short would warn in every job."""
    try:
        return _read_entry(cache_key, *arguments, **keywords)
    except Exception:  # From the disk, the decompressor or XLA. Compiling again answers them all.
        with contextlib.suppress(OSError):
            Path(jax.config.jax_compilation_cache_dir, f"{cache_key}-cache").unlink()
        return None, None
