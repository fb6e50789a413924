"""Options that say which runs to train, where, and what to do with a trained model."""

import dataclasses
from typing import Any

from cibp_jax.config.options import Options, option
from cibp_jax.config.settings import Settings
from cibp_jax.errors import UserError, unknown_name

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class SweepOptions(Options):
    """Which runs to train. A run is one seed × fold × setting of one method."""

    method: tuple[str, ...] = option(
        (), "The methods to train and compare. Default: deconfound if there are confounders, else cibp_vae."
    )
    seeds: int = option(1, "How many seeds to train.", low=1, high=MAX_RUNS)
    seed: int = option(0, "The first seed.", low=0, high=2**30)
    sweep: tuple[str, ...] = option((), "name=v1,v2: train each value of a sweepable setting.", repeated=True)

    def __post_init__(self) -> None:
        if isinstance(self.sweep, dict):
            lists = {name: values if hasattr(values, "__len__") else [values] for name, values in self.sweep.items()}
            object.__setattr__(self, "sweep", [f"{name}={','.join(map(str, lists[name]))}" for name in lists])
        super().__post_init__()
        object.__setattr__(self, "method", tuple(dict.fromkeys(self.method)))
        self.grid()

    def grid(self) -> dict[str, tuple[float, ...]]:
        """The values of each swept setting."""
        grid = {}
        for item in self.sweep:
            name, _, values = (part.strip() for part in item.partition("="))
            if name not in Settings.names():
                raise unknown_name("setting in --sweep", name, Settings.traced_names())
            if name not in Settings.traced_names():
                raise UserError(
                    f"--sweep cannot vary {name}, which changes what is compiled: use one workdir for each value. "
                    f"It can vary {', '.join(Settings.traced_names())}."
                )
            if name in grid or not values:
                raise UserError(f"Give --sweep={name}=v1,v2 once, with all its values.")
            grid[name] = tuple(dict.fromkeys(Settings.parse(name, value) for value in values.split(",")))
        return grid


@dataclasses.dataclass(frozen=True)
class JobOptions(Options):
    """Where and how the job runs. These may change when it is resumed."""

    workdir: str | None = option(None, "The folder for checkpoints, metrics and the report.")
    report: bool = option(True, "Evaluate on held-out rows and write report.html.")
    refit: bool = option(False, "After evaluating, fit the chosen setting on all rows, and predict new rows with that.")
    quiet: bool = option(False, "Show no progress. train.log is still written.")
    checkpoint_seconds: float = option(60.0, "The time between checkpoints.", low=0)
    data_parallel: int = option(1, "Split each batch over this many devices.", low=1, high=2**16)
    wave: int | None = option(None, "The most runs to train at once. Default: as many as fit in memory.", low=1)
    stream: bool | None = option(None, "Read batches from disk. Default: only if the data does not fit on a device.")
    slice: str | None = option(None, "i/n: train only the i-th of n slices of the runs, from 0, as in a job array.")
    coordinator: str | None = option(None, "host:port of process 0, for a job of several processes.")
    num_processes: int | None = option(None, "How many processes the job has.", low=1)
    process_id: int | None = option(None, "Which of them this is, from 0.", low=0)
    cluster: str | None = option(
        None,
        "Where to learn of the other processes. Default: slurm inside an srun of several tasks, else none.",
        choices=("none", "slurm", "tpu"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share()[1] > 1 and self.refit:
            raise UserError("--refit needs every run. Once all slices have ended, repeat the command without --slice.")
        given = [value is not None for value in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and not all(given):
            raise UserError("--coordinator, --num_processes and --process_id go together: give all three.")
        host, _, port = (self.coordinator or "").rpartition(":")
        if self.coordinator is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise UserError(f"--coordinator must be host:port, such as node1:29500, not {self.coordinator!r}.")
        if self.process_id is not None and self.num_processes is not None and self.process_id >= self.num_processes:
            raise UserError(f"--process_id counts from 0, so it must be below --num_processes={self.num_processes}.")

    def share(self) -> tuple[int, int]:
        """`slice` as (i, n)."""
        index, _, count = (self.slice or "0/1").partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise UserError(f"--slice must be i/n with i from 0 to n - 1, such as 0/4, not {self.slice!r}.")
        return int(index), int(count)


@dataclasses.dataclass(frozen=True)
class WorkdirOptions(Options):
    """A trained model."""

    workdir: str | None = option(None, "The folder that `cibp train` wrote.")


@dataclasses.dataclass(frozen=True)
class ApplyOptions(WorkdirOptions):
    """New rows for a trained model."""

    table: Any = option(None, "The new table, one row per example.")
    inputs: Any = option(None, "The new inputs, given as in training. Default: the columns used in training.")
    id: str | None = option(None, "The column that identifies a row. Default: that of training, if the table has it.")
    missing: tuple[str, ...] = option((), "Codes that mean missing, besides those of training; or none.")
    extrapolate: bool = option(False, "Accept rows on a scale unlike the training rows', with a warning.")
    output: str | None = option(None, "The file to write: .csv, or for encode also .npz.")
    method: str | None = option(None, "Which method, if the workdir holds several.")
    run: int | None = option(
        None, "One run, by index. Default: predict averages the chosen setting's runs; encode uses the best.", low=0
    )
