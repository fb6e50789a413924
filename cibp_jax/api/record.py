"""config.json: what a workdir was asked to train, on what data, and with which defaults filled in."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import cibp_jax
from cibp_jax.api.request import Request
from cibp_jax.config.options import given
from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import Dataset, InputSpec
from cibp_jax.data.load import fingerprint
from cibp_jax.engine.workdir import FORMAT_VERSION
from cibp_jax.errors import UserError
from cibp_jax.protocol import Confounder, Problem

IN_MEMORY = "<given in Python>"
_MODULE = "Flax module "
_SPLITTING = ("folds", "data_seed")  # The data options that change training but not the data's fingerprint.


def new_config(request: Request, dataset: Dataset, problem: Problem) -> dict[str, Any]:
    """All but "methods", which maps each name to `method_entry`."""
    asked = given(request.sweep) | given(request.settings)
    asked |= {name: value for name, value in given(request.data).items() if name in _SPLITTING}
    config = {
        "format_version": FORMAT_VERSION,
        "version": cibp_jax.__version__,
        "asked": {name: _plain(value) for name, value in asked.items()},
        "data": {name: _locate(name, value) for name, value in given(request.data).items()},
        "fingerprint": fingerprint(dataset),
        "label": dataset.label.name,
        "problem": dataclasses.asdict(problem),
    }
    return json.loads(json.dumps(config))


def method_entry(settings: Settings, grid: dict[str, tuple[float, ...]], runs: int) -> dict[str, Any]:
    entry = {"settings": {name: _plain(value) for name, value in given(settings).items()}, "grid": grid, "runs": runs}
    return json.loads(json.dumps(entry))


def refuse_changes(saved: dict[str, Any], new: dict[str, Any], path: Path) -> None:
    before, now = saved["asked"], new["asked"]
    changes = [
        f"--{name} was {_spell(before.get(name))} and is now {_spell(now.get(name))}"
        for name in sorted(before | now)
        if before.get(name) != now.get(name)
    ]
    if parts := [part for part, digest in saved["fingerprint"].items() if new["fingerprint"].get(part) != digest]:
        changes.append(f"the data differs in its {' and '.join(parts)}")
    if changes:
        raise UserError(
            f"--workdir={path} holds a different job: {'; '.join(changes)}. "
            "Nothing was changed. Repeat the first command to resume, or choose another --workdir."
        )


def saved_problem(config: dict[str, Any]) -> Problem:
    saved = config["problem"]
    return Problem(
        spec=InputSpec(**saved["spec"]),
        classes=saved["classes"] and tuple(saved["classes"]),
        confounders=tuple(
            Confounder(name, start, stop, levels and tuple(levels))
            for name, start, stop, levels in saved["confounders"]
        ),
        train_rows=saved["train_rows"],
        unit_range=saved["unit_range"],
        class_shares=tuple(shares) if (shares := saved.get("class_shares")) else None,
    )


def saved_settings(entry: dict[str, Any], network: Any) -> Settings:
    """A user's own module is code, which a workdir never holds, so it must be given again."""
    saved = entry["settings"]
    if str(saved.get("network")).startswith(_MODULE):
        if _plain(network) != saved["network"]:
            raise UserError(
                f"This model was trained with your own {saved['network']}. "
                "Open it in Python with cibp_jax.load(workdir, network=that_module)."
            )
        saved = {**saved, "network": network}
    return Settings(**saved)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | tuple):
        return value
    # Only fields that print the same in every process: a function's repr holds its address.
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    shown = [
        f"{k}={v!r}" for k, v in fields.items() if isinstance(v, str | int | float | tuple) and "0x" not in repr(v)
    ]
    return f"{_MODULE}{type(value).__name__}({', '.join(shown)})"


def _locate(name: str, value: Any) -> Any:
    """Paths are made absolute, so that `cibp report` finds the data from any folder."""
    if name not in ("table", "inputs", "data_dir"):
        return value
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return os.path.abspath(text) if os.path.exists(text) or os.path.isfile(text.rpartition(":")[0]) else text
    return value if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value) else IN_MEMORY


def _spell(value: Any) -> str:
    return "unset" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)
