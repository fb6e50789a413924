"""Turns a request to stop into a flag, so that training can save first."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# SIGUSR1 is the warning that launch/slurm asks Slurm to send before it pre-empts a job.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """A list that grows by each signal received. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _STOP_SIGNALS if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
