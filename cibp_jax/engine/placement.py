"""Where runs and batches lie: a mesh of runs × batch, filled with runs first, since they need no communication."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from cibp_jax.errors import UserError
from cibp_jax.protocol import Tree

RUNS, BATCH = "runs", "batch"
BY_RUN = P(RUNS)
BY_RUN_AND_ROW = P(RUNS, None, BATCH)  # (runs, steps, rows, …)
EVERYWHERE = P()
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # In cgroups v2 and v1.


def device_groups(data_parallel: int) -> int:
    """How many runs can train side by side, each on its own devices."""
    count = jax.device_count()
    if count % data_parallel:
        raise UserError(f"--data_parallel={data_parallel} must divide the number of devices, which is {count}.")
    return count // data_parallel


def host_bytes() -> int:
    """The machine's memory, or the share of it that Slurm or a container allows this process."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _MEMORY_LIMIT_FILES:
            for group in (Path(name), *Path(name).parents):
                file = _CGROUPS / controller / group.relative_to("/") / _MEMORY_LIMIT_FILES[controller]
                with contextlib.suppress(OSError, ValueError):  # No limit at this level.
                    limits.append(int(file.read_text()))
    return min(limits)


def device_bytes() -> int:
    """One device's memory. A CPU's devices share the host's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else host_bytes() // jax.local_device_count()


@dataclasses.dataclass(frozen=True)
class Placement:
    """`slots` runs on a mesh. Slots past the last real run repeat it, and are ignored."""

    mesh: Mesh
    slots: int

    @classmethod
    def of(cls, runs: int, data_parallel: int) -> Placement:
        groups = device_groups(data_parallel)
        each = -(-runs // groups)
        if jax.process_count() == 1:  # With several processes, every one must take part.
            groups = -(-runs // each)
        devices = np.array(jax.devices()[: groups * data_parallel]).reshape(groups, data_parallel)
        return cls(Mesh(devices, (RUNS, BATCH)), groups * each)

    @property
    def axis_name(self) -> str | None:
        return BATCH if self.mesh.shape[BATCH] > 1 else None

    def padded(self, items: list) -> list:
        return items + items[-1:] * (self.slots - len(items))

    def stack(self, trees: list[Tree]) -> Tree:
        """One tree for each run, as one tree with a leading axis of runs."""
        return self.put(jax.tree.map(lambda *leaves: np.stack(leaves), *self.padded(trees)), BY_RUN)

    def stand_in(self, tree: Tree) -> Tree:
        """The shapes and places that `stack` gives trees like this one."""
        sharding = NamedSharding(self.mesh, BY_RUN)
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct((self.slots, *a.shape), a.dtype, sharding=sharding), tree)

    def put(self, tree: Tree, spec: P) -> Tree:
        """Every process gives the same host arrays, and places its own part."""
        return jax.tree.map(lambda array: self.build(array.shape, spec, array.__getitem__), tree)

    def build(self, shape: tuple[int, ...], spec: P, part: Callable[..., np.ndarray]) -> jax.Array:
        return jax.make_array_from_callback(shape, NamedSharding(self.mesh, spec), part)

    def get(self, tree: Tree) -> Tree:
        """The whole of each array on every host. All processes must call this together."""
        if jax.process_count() == 1:
            return jax.device_get(tree)
        return multihost_utils.process_allgather(tree, tiled=True)

    def owns(self, slot: int) -> bool:
        """Whether this is the one process that does the slot's host-side work."""
        return self._home(slot)[0].process_index == jax.process_index()

    def one_run(self, tree: Tree, slot: int) -> Tree:
        """An owned slot's arrays on the first local device, with no trip through the host."""
        device, offset = self._home(slot)
        local = jax.tree.map(lambda array: next(s.data for s in array.addressable_shards if s.device == device), tree)
        return jax.device_put(_row(local, offset), jax.local_devices()[0])

    def _home(self, slot: int) -> tuple[jax.Device, int]:
        group, offset = divmod(slot, self.slots // self.mesh.shape[RUNS])
        return self.mesh.devices[group, 0], offset


def unstack(tree: Tree, count: int) -> list[Tree]:
    return [jax.tree.map(lambda array, index=index: array[index], tree) for index in range(count)]


@jax.jit
def _row(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda array: array[index], tree)
