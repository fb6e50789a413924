"""What training shows: a bar on a terminal, plain lines elsewhere and in train.log, and TensorBoard scalars."""

import bisect
import contextlib
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from cibp_jax.engine.plan import Run

_SECONDS_BETWEEN_LINES = 5


class Monitor:
    """With no `directory`, as on every process but the first, it does nothing."""

    def __init__(self, directory: Path | None, quiet: bool) -> None:
        self._directory = directory
        self._console = Console(stderr=True, quiet=quiet or directory is None, markup=False, highlight=False)
        self._last_line = 0.0
        self._status = ""
        self._written: dict[Path, int] = {}  # The last step in each TensorBoard folder.

    def say(self, message: str) -> None:
        self._log(message)
        self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        """Shown even when quiet."""
        self._log(f"Warning: {message}")
        if self._directory:
            console = Console(stderr=True) if self._console.quiet else self._console
            console.print(f"Warning: {message}", soft_wrap=True, markup=False, highlight=False)

    @contextlib.contextmanager
    def bar(self, title: str, total: int, status: str = "compiling") -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the step reached."""
        columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        self._status = status
        hidden = not self._console.is_terminal
        with Progress(*columns, TextColumn("{task.description}"), console=self._console, disable=hidden) as progress:
            task = progress.add_task(self._status, total=total)
            yield lambda step: progress.update(task, completed=step, description=self._status)

    def validated(self, method: str, step: int, total: int, runs: list[Run]) -> None:
        if self._directory is None:
            return
        latest: dict[str, list[float]] = {}
        for run in runs:
            self._write_scalars(self._directory / "tensorboard" / method / f"run_{run.index}", run)
            for name, series in run.history.items():
                latest.setdefault(name, []).append(series[-1][1])
        shown = [name for name in ("train/loss", "val/criterion", "val/accuracy") if name in latest]
        self._status = "  ".join(f"{name} {statistics.median(latest[name]):.4g}" for name in shown)
        line = f"{method} step {step}/{total}  {self._status}"
        self._log(line)
        due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES or step == total
        if due and not self._console.is_terminal:
            self._last_line = time.monotonic()
            self._console.print(line, soft_wrap=True)

    def _log(self, line: str) -> None:
        # A log that cannot be written must not stop training. The next checkpoint names the cause.
        if self._directory:
            with contextlib.suppress(OSError), open(self._directory / "train.log", "a", encoding="utf-8") as log:
                log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")

    def _write_scalars(self, directory: Path, run: Run) -> None:
        """A resumed run rewrites its file from its history, so that no step is shown twice."""
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        since = self._written.pop(directory, 0)  # If this write fails, the next one starts the file again.
        points = sorted(
            (step, name, value)
            for name, series in run.history.items()
            for step, value in series[bisect.bisect(series, since, key=lambda point: point[0]) :]
        )
        events = [] if since else [Event(wall_time=time.time(), file_version="brain.Event:2")]
        events += [Event(wall_time=time.time(), step=step, summary=scalar(name, value)) for step, name, value in points]
        with contextlib.suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            with open(directory / "events.out.tfevents.cibp", "ab" if since else "wb") as file:
                file.writelines(_framed(event.SerializeToString()) for event in events)
            self._written[directory] = run.steps


def _framed(event: bytes) -> bytes:
    """A TFRecord. tensorboardX's own writers cannot append, and a file held open for each run would exhaust a limit."""
    from tensorboardX.record_writer import masked_crc32c

    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(event)), event))
