"""What this machine gives the process."""

import os


def usable_cores() -> int:
    """Fewer than the machine has, if Slurm or a container says so."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
