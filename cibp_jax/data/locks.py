"""Locks between processes, on any file system."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

MARKER = ".held"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(path: Path, seconds: float = -1) -> Iterator[None]:
    """Holds the lock `path`, or raises `filelock.Timeout` after waiting `seconds`. By default it waits for ever.

    `flock` ends with its process. Where the disk has none, as on some Lustre and NFS mounts, the lock is a file whose
    name ends in `MARKER`. If its holder is killed, only a process on the same machine can tell and take it over.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(seconds)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        path.touch()  # So that the folder lists the lock under one name on every disk.
        lock = filelock.SoftFileLock(path.with_name(path.name + MARKER))
        lock.acquire(seconds)
    try:
        yield
    finally:
        lock.release()
