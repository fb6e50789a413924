"""What this machine gives the process."""

import os


def usable_cores() -> int:
    """Fewer than the machine has, if Slurm or a container says so."""
    return os.process_cpu_count() or 1
