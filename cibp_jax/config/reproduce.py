"""Options of `cibp reproduce` and `cibp prepare`."""

import dataclasses
from typing import Any

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class ReproduceOptions(Options):
    """One of the papers' experiments."""

    workdir: str | None = option(None, "The folder for the report, results.json and a workdir for each training job.")
    data_dir: str | None = option(None, "Where the experiment's data is.")
    seeds: int | None = option(None, "How many seeds. Default: the experiment's own.", low=1, high=1000)
    data_seed: int | None = option(
        None, "Draws the simulated data, planted factors and splits. Default: 0.", low=0, high=2**31 - 1
    )
    steps: int | None = option(None, "Train exactly this many steps. Default: the experiment's own.", low=1, high=10**9)
    recipe: str | None = option(
        None, "Train in this recipe only. Default: the experiment's own.", choices=("default", "paper")
    )
    quick: bool = option(False, "A tiny version that shows that the experiment runs. Its numbers mean nothing.")
    quiet: bool = option(False, "Show no progress.")
    benchmarks: tuple[str, ...] | None = option(None, "leaderboard: which to run. Default: all that have their data.")
    methods: tuple[str, ...] | None = option(None, "leaderboard: which to compare. Default: all that remove.")
    simulate: bool = option(False, "bone_age: use simulated hands in place of the X-rays.")
    label: str | None = option(None, "ecg: the column to predict.")
    table: Any = option(None, "ecg: your own table, in place of PTB-XL.")
    inputs: Any = option(None, "ecg: your beats, as an array of (rows, time, leads) in mV or a column of WFDB records.")
    group: str | None = option(None, "ecg: your table's column of patient IDs.")
    split: str | None = option(None, "ecg: your table's column of train, val and test.")
    leads: tuple[str, ...] | None = option(None, "ecg: the names of your array's leads, or the leads to read.")
    sampling_rate: float | None = option(None, "ecg: that of your beats, in Hz. Default: a beat lasts 1 s.", low=1)


@dataclasses.dataclass(frozen=True)
class PrepareOptions(Options):
    """A dataset's public download, and where its prepared files go."""

    download_dir: str | None = option(None, "The folder of the download, unpacked.")
    output_dir: str | None = option(None, "The folder to write. Give it as --data_dir afterwards.")
