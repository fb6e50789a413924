"""Times programs in turns, each in a process of its own, so that a machine whose speed drifts treats them alike."""

import contextlib
import json
import os
import platform
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from memory import peak_bytes


class Laps(NamedTuple):
    seconds: list[float]
    bytes: int = 0

    @property
    def median(self):
        return statistics.median(self.seconds)

    def over(self, other):
        """The ratio of times in the same round: its median, least and greatest."""
        ratios = [mine / theirs for mine, theirs in zip(self.seconds, other.seconds, strict=True)]
        return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def serve(times, device_bytes=lambda: None):
    """Runs one lap of the iterator `times` for each line of input."""
    for _ in sys.stdin:
        print(json.dumps([next(times), device_bytes() or peak_bytes()]), flush=True)


def run(commands, rounds):
    """The laps of each of `commands`, which call `serve`. Their first round compiles, and is left out."""
    laps = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        sides = {name: stack.enter_context(subprocess.Popen(command, **pipes)) for name, command in commands.items()}
        for _ in range(1 + rounds):
            for name, side in sides.items():
                print(file=side.stdin, flush=True)
                laps[name].append(json.loads(side.stdout.readline() or sys.exit(f"{name} failed.")))
    return {name: Laps([seconds for seconds, _ in each[1:]], each[-1][1]) for name, each in laps.items()}


def cpu():
    description = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    named = [" ".join(each) for each in re.findall(r"^(model name|cpu family|model)\s*: (.*)", description, re.M)[:3]]
    return f"{os.process_cpu_count()} cores ({', '.join(named) or platform.processor()})"
