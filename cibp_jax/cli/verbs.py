"""Each command: its flags, and the Python function that it calls."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cibp_jax
from cibp_jax.api.request import TRAIN_OPTIONS, Request
from cibp_jax.cli.flags import Groups
from cibp_jax.config.audit import AuditOptions
from cibp_jax.config.job import ApplyOptions, WorkdirOptions
from cibp_jax.config.reproduce import PrepareOptions, ReproduceOptions


class Verb(NamedTuple):
    help: str
    options: Groups
    required: tuple[str, ...]
    run: Callable[..., Iterable[str]]  # Returns the lines to print.
    argument: str | None = None  # What its one positional argument is, if it has one.


def _train(**keywords: Any) -> Iterable[str]:
    Request.of(keywords)  # Before JAX is imported.
    model = cibp_jax.train(**keywords)
    from cibp_jax.engine.runtime import is_leader

    return model.summary if is_leader() else []


def _predict(workdir: str, **keywords: Any) -> Iterable[str]:
    ApplyOptions.pick(keywords)  # Before JAX is imported.
    frame = cibp_jax.load(workdir).predict(**keywords)
    return [f"Wrote {len(frame):,} predictions to {keywords['output']}"]


def _encode(workdir: str, **keywords: Any) -> Iterable[str]:
    ApplyOptions.pick(keywords)
    codes = cibp_jax.load(workdir).encode(**keywords)
    return [f"Wrote the codes of {len(codes['features']):,} rows to {keywords['output']}"]


def _audit(**keywords: Any) -> Iterable[str]:
    result = cibp_jax.audit(**keywords)
    return [*result.summary, f"Report: {result.report}"]


def _report(workdir: str) -> Iterable[str]:
    cibp_jax.report(workdir)
    return cibp_jax.load(workdir).summary


def _reproduce(name: str, **keywords: Any) -> Iterable[str]:
    result = cibp_jax.reproduce(name, **keywords)
    return [*result.summary, f"Report: {result.report}"]


def _prepare(name: str, **keywords: Any) -> Iterable[str]:
    return [f"Prepared in {cibp_jax.prepare(name, **keywords)}"]


VERBS = {
    "train": Verb("Train over seeds, folds and settings, and write a report.", TRAIN_OPTIONS, ("workdir",), _train),
    "predict": Verb("Predict new rows with a trained model.", (ApplyOptions,), ("workdir", "output"), _predict),
    "encode": Verb("Write the features, codes or switches of rows.", (ApplyOptions,), ("workdir", "output"), _encode),
    "audit": Verb(
        "Test whether any model's predictions depend on confounders.", (AuditOptions,), ("table", "workdir"), _audit
    ),
    "report": Verb("Redraw a report, or merge a job array into one.", (WorkdirOptions,), ("workdir",), _report),
    "reproduce": Verb("Run one of the papers' experiments.", (ReproduceOptions,), ("workdir",), _reproduce, "NAME"),
    "prepare": Verb("Build a dataset from its public download.", (PrepareOptions,), (), _prepare, "NAME"),
}
