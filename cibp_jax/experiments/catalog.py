"""`cibp reproduce NAME`. An experiment is a module of this package with `run(options) -> Reproduction`."""

import importlib
import json
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from cibp_jax import experiments
from cibp_jax.config.options import given, refuse_unknown
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.config.signature import takes
from cibp_jax.data.progress import QUIET
from cibp_jax.errors import UserError, unknown_name

_OWN_BEATS = ("label", "table", "inputs", "group", "split", "leads", "sampling_rate")
_ONLY_FOR = {"simulate": "bone_age", "benchmarks": "leaderboard", "methods": "leaderboard"}
_ONLY_FOR |= dict.fromkeys(_OWN_BEATS, "ecg")


class Reproduction(NamedTuple):
    report: Path
    summary: list[str]
    results: dict[str, Any]  # What results.json holds.


def experiment_names() -> list[str]:
    """Found without importing any, so that a misspelt name is refused at once."""
    modules = {module.name for module in pkgutil.iter_modules(experiments.__path__) if not module.ispkg}
    return sorted(modules - {"catalog", "prepare"})


@takes(ReproduceOptions)
def reproduce(name: str, **keywords: Any) -> Reproduction:
    """Runs one experiment and writes report.html and results.json in `workdir`. The same call again resumes it."""
    if name not in experiment_names():
        raise unknown_name("experiment", name, experiment_names())
    refuse_unknown(keywords, ReproduceOptions)
    options = ReproduceOptions.pick(keywords)
    if not options.workdir:
        raise UserError("cibp reproduce needs --workdir.")
    for flag in given(options):
        if _ONLY_FOR.get(flag, name) != name:
            raise UserError(f"--{flag} applies to the experiment {_ONLY_FOR[flag]}, not to {name}.")
    _refuse_other_results(Path(options.workdir).expanduser(), name)
    with QUIET.set(options.quiet):
        return importlib.import_module(f"{experiments.__name__}.{name}").run(options)


def _refuse_other_results(workdir: Path, name: str) -> None:
    if not any((workdir / file).exists() for file in ("report.html", "results.json", "config.json")):
        return
    try:
        owner = json.loads((workdir / "results.json").read_bytes())["experiment"]
    except OSError, ValueError, KeyError, TypeError:
        owner = "something else"
    if owner != name:
        raise UserError(f"--workdir={workdir} holds the results of {owner}. Choose another folder.")
