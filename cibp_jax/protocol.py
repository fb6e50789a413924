"""What a method gives the engine, and what the engine gives a method."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec, Variable

Tree = Any  # A pytree of arrays, made of dicts, tuples and named tuples.
Outputs = dict[str, Tree]  # Named arrays, on a device or on the host, with one entry for each row.


class Confounder(NamedTuple):
    """Where one confounder lies in `Batch.c`: one standardised column, or one 0/1 column for each level."""

    name: str
    start: int
    stop: int
    levels: tuple[str, ...] | None


@dataclasses.dataclass(frozen=True)
class Problem:
    """What a method may know about the data before it sees any."""

    spec: InputSpec
    classes: tuple[str, ...] | None  # None for a continuous label.
    confounders: tuple[Confounder, ...]
    train_rows: int  # Of the first fold.
    unit_range: bool  # Inputs arrive in [0, 1], as pictures do. Otherwise each channel is standardised.
    class_shares: tuple[float, ...] | None = None  # Among the training rows. Workdirs of format 1 have none.

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    @property
    def confounder_columns(self) -> int:
        return self.confounders[-1].stop if self.confounders else 0

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The class whose probability is highest against its share, which is the best rule for balanced accuracy."""
        return (probabilities / np.asarray(self.class_shares or 1.0)).argmax(1)


class Batch(NamedTuple):
    """Scaled examples. Under data parallelism, this device's share of them."""

    x: Any  # (rows, *spec.shape) float32
    y: Any  # (rows,) int32 class, or float32 standardised amount. Zeros when predicting.
    c: Any  # (rows, confounder_columns) float32, 0 where missing
    c_known: Any  # Like c: 1 where the confounder was recorded, else 0.


class State(NamedTuple):
    """One run's arrays."""

    model: Tree  # All that `apply` needs, as nested dicts of arrays. The best one on validation rows is kept.
    optimizer: Tree


class Step(NamedTuple):
    """What one step is told, besides its batches."""

    number: Array  # From 0.
    key: Array  # The same on every device. `core.batch_axis.own_rows` draws noise for each row.
    tuning: Mapping[str, Array]  # This run's value of every traced setting.
    context: Tree  # From `Method.prepare`.
    axis_name: str | None  # The batch axis, if the batch is split over devices.


class Rows(Protocol):
    """Training or validation rows of one fold, on the host. Methods never see test rows."""

    @property
    def y(self) -> np.ndarray: ...  # As in `Batch`.

    @property
    def c(self) -> np.ndarray: ...

    @property
    def c_known(self) -> np.ndarray: ...

    @property
    def label(self) -> Variable: ...  # In the user's units.

    @property
    def confounders(self) -> tuple[Variable, ...]: ...

    @property
    def groups(self) -> np.ndarray: ...

    def __len__(self) -> int: ...

    def sample(self, limit: int) -> Rows:
        """At most `limit` of the rows, the same ones every time."""

    def joined(self, other: Rows) -> Rows:
        """These rows, and then the `other` rows of the same fold."""

    def inputs(self, through: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """The scaled inputs in memory, passed `through` a function a block at a time. Take a `sample` first."""

    def map(self, function: Callable[[Tree, Batch], Outputs], model: Tree) -> Outputs:
        """`function`, compiled once and run in blocks. It must return arrays with one entry for each row."""


class Held(NamedTuple):
    """What the host-side stages of one run may look at."""

    train: Rows
    val: Rows
    seed: int
    memo: dict  # Shared by the runs of one fold. Not saved.

    def once[T](self, name: str, compute: Callable[[], T]) -> T:
        """What `compute` gives, worked out once for all the runs of the fold."""
        if name not in self.memo:
            self.memo[name] = compute()
        return self.memo[name]


class Prepared(NamedTuple):
    """What a method works out from the rows before training. Shapes must not depend on the fold or seed."""

    weights: Mapping[str, np.ndarray] = {}  # For a batch name, each training row's chance. Default: equal.
    context: Tree = None


class Candidate(NamedTuple):
    """One of the predictors among which a method chose."""

    name: str  # In plain words.
    criterion: float  # On rows that it was not fitted to. Lower is better.
    weight: float  # Its share in the delivered prediction.


@dataclasses.dataclass(frozen=True)
class Method:
    """An immutable bundle of pure functions. A module `cibp_jax/methods/NAME.py` makes one in `build`."""

    settings: Settings  # With the method's defaults filled in, `max_steps` and `validate_every` among them.
    # The name and size of each batch that a step needs. With none the method is closed-form: the context that
    # `prepare` gives is the finished model, and nothing is compiled to train it.
    batches: Mapping[str, int]
    init: Callable[[Array, Tree], State]  # key, context
    step: Callable[[State, Mapping[str, Batch], Step], tuple[State, dict[str, Array]]]  # Reports "loss", at least.
    # model, batch -> "scores" (rows, outputs): logits or the standardised amount; and "features" (rows, width).
    apply: Callable[[Tree, Batch], Outputs]
    # model, held, tuning -> scalars to log. The lowest "criterion" picks the step and the setting.
    validate: Callable[[Tree, Held, Mapping[str, float]], dict[str, float]]
    prepare: Callable[[Held], Prepared] = lambda held: Prepared()
    # A closed-form stage, run on the best model. Its result has the same shapes in every run.
    finalize: Callable[[Tree, Held, Mapping[str, float]], Tree] = lambda model, held, tuning: model
    sweep: Mapping[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)  # Swept even if the user does not.
    reads: frozenset[str] = frozenset()  # The settings that it uses. One that no method of a job uses is refused.
    needs_confounders: bool = False  # To predict.
    candidates: Callable[[Tree], list[Candidate]] = lambda model: []  # What a finished model chose among, best first.
    # model, held -> the model with no part fitted to the validation rows, to be scored on them if there are no others.
    without_validation: Callable[[Tree, Held], Tree] = lambda model, held: model
    fits_on_validation: bool = False  # `finalize` needs rows that the network has not seen, even in a refit.
    since_format: int = 1  # It trained differently in workdirs of earlier formats, so it cannot finish their runs.
    decode: Callable[[Tree, Array, Array], Array] | None = None  # model, task code, confounder code -> scaled inputs
    # model, batch -> per-row figures, such as ELBO terms, that the report averages over test rows.
    diagnose: Callable[[Tree, Batch], Outputs] | None = None
