"""Showing how far a long pass over the examples has got."""

import contextvars
import sys
import time
from collections.abc import Iterable, Iterator

_LOG_EVERY_SECONDS = 10
QUIET = contextvars.ContextVar("quiet", default=False)  # `with QUIET.set(True):` shows none.


def with_progress[Result](results: Iterable[Result], total: int, title: str) -> Iterator[Result]:
    """A bar on a terminal, and a plain line now and then in a log."""
    if QUIET.get():
        yield from results
        return
    if sys.stderr.isatty():
        from rich import console, progress

        yield from progress.track(results, title, total, console=console.Console(stderr=True), transient=True)
        return
    logged = time.monotonic()
    for done, result in enumerate(results, 1):
        if done == total or time.monotonic() - logged > _LOG_EVERY_SECONDS:
            print(f"{title}: {done:,} of {total:,}.", file=sys.stderr, flush=True)
            logged = time.monotonic()
        yield result
