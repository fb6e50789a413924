"""Guesses at a shortcut that nobody recorded. Each is the class that one poor cue points to."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.protocol import Batch, Confounder, Held, Outputs, Problem, Rows, Tree
from cibp_jax.statistics.discriminant import Discriminant, fit_discriminant
from cibp_jax.training.criteria import validation_rows
from cibp_jax.training.cues import Cue, Examples, cues, flat_values, padded

_ROWS, _VALUES = 8192, 2**24
_MOST_ERRORS = 0.4  # As a share of chance's. A cue that errs more is too weak to crowd the task out.
_CONFIDENT_ERRORS = 0.25  # The share of its errors in its more confident half: a shortcut's is 1/2, evidence's near 0.
_NEAR_BEST = 2.0  # A cue is used if it errs at most this many times as often as the best.


class Guess(NamedTuple):
    """What is fitted for one cue. A model holds it as a dict."""

    directions: Any  # Of a linear cue, and otherwise empty.
    means: Any  # These three are a `Discriminant`.
    whiteners: Any
    offsets: Any
    error: Any  # The mean over classes, on rows that it was not fitted to.
    used: Any  # Whether it is taken for a shortcut.


@dataclasses.dataclass(frozen=True, eq=False)
class Guesser:
    """Turns guesses into confounders: one for each cue, with a level for each class. One that is unused is missing."""

    problem: Problem

    @property
    def levels(self) -> int:
        return len(self.problem.classes) if self.problem.classes else 2

    @property
    def cues(self) -> dict[str, Cue]:
        return cues(self.problem)

    @property
    def guessed_problem(self) -> Problem:
        levels = tuple(map(str, range(self.levels)))
        places = enumerate(self.cues)
        return dataclasses.replace(
            self.problem,
            confounders=tuple(Confounder(key, i * len(levels), (i + 1) * len(levels), levels) for i, key in places),
        )

    def classes(self, y: np.ndarray) -> np.ndarray:
        """For an amount, whether it is above the mean."""
        return y if self.problem.classes else (y > 0).astype(int)

    def confounders(self, guesses: Tree, batch: Batch) -> Outputs:
        """The "c" and "c_known" of a `Batch` of `guessed_problem`."""

        def level(cue: Cue, guess: Guess) -> Array:
            scores = Discriminant(guess.means, guess.whiteners, guess.offsets).scores(
                cue.read(batch.x, guess.directions)
            )
            return jax.nn.one_hot(scores.argmax(1), self.levels)

        blank, c, known = jnp.zeros((len(batch.x), self.levels)), [], []
        for key, cue in self.cues.items():
            guess = Guess(**guesses[key])
            c.append(jax.lax.cond(guess.used, functools.partial(level, cue, guess), lambda: blank))
            known.append(blank + guess.used)
        return {"c": jnp.hstack(c), "c_known": jnp.hstack(known)}

    def guesses(self, held: Held) -> Tree:
        """A `Guess` for each cue, fitted to half of the training groups and tested on all other rows."""
        return held.once("guesses", lambda: self._fit(held))

    def guessed(self, held: Held) -> Held:
        """`held`, with the guesses in place of any recorded confounders."""

        def make() -> Held:
            train, val = (_GuessedRows(rows, self.confounders, self.guesses(held)) for rows in (held.train, held.val))
            return Held(train, val, held.seed, {})  # type: ignore[arg-type]

        return held.once("guessed", make)._replace(seed=held.seed)

    def against(self, held: Held) -> np.ndarray:
        """Which of the `validation_rows` at least half of the used guesses get wrong."""
        rows = validation_rows(self.guessed(held))
        missed = (rows.c_known - rows.c).reshape(len(rows), -1, self.levels)
        wrong = missed[np.arange(len(rows)), :, self.classes(rows.y)].sum(1)
        return 2 * wrong >= np.maximum(rows.c_known.sum(1) / self.levels, 1)

    def _fit(self, held: Held) -> Tree:
        limit = int(np.clip(_VALUES // math.prod(self.problem.spec.shape), 256, _ROWS))
        train = held.train.sample(limit)
        rows = train.joined(held.val.sample(limit))
        values, classes, statistics = rows.inputs(flat_values), self.classes(rows.y), rows.map(self._statistics, {})
        fit = (np.unique(rows.groups, return_inverse=True)[1] % 2 == 0) & (np.arange(len(rows)) < len(train))
        fit[0] |= not fit.any()
        found = {}
        for key, cue in self.cues.items():
            directions = np.zeros(0, np.float32)
            if cue.directions:
                directions = padded(cue.directions(Examples(values[fit], classes[fit], held))).astype(np.float32)
            numbers = values @ directions if cue.directions else statistics[key]
            discriminant = fit_discriminant(numbers[fit], classes[fit], self.levels)
            error, abrupt = _tested(discriminant.scores(numbers[~fit]), classes[~fit])
            strong = error <= _MOST_ERRORS * (1 - 1 / self.levels)
            found[key] = Guess(
                directions, *discriminant, np.float32(error), strong and (abrupt or not cue.must_be_abrupt)
            )
        best = min((guess.error for guess in found.values() if guess.used), default=0)
        return {
            key: guess._replace(used=np.bool_(guess.used and guess.error <= _NEAR_BEST * best))._asdict()
            for key, guess in found.items()
        }

    def _statistics(self, model: Tree, batch: Batch) -> Outputs:
        return {"rows": batch.y} | {key: cue.read(batch.x, None) for key, cue in self.cues.items() if cue.statistics}


def _tested(scores: np.ndarray, classes: np.ndarray) -> tuple[float, bool]:
    """The mean error over classes, and whether the errors are about as confident as the rest."""
    wrong, ordered = scores.argmax(1) != classes, np.sort(scores, axis=1)
    margins = ordered[:, -1] - ordered[:, -2]
    error = np.mean([wrong[classes == index].mean() for index in np.unique(classes)])
    return float(error), bool(wrong[margins >= np.median(margins)].sum() >= _CONFIDENT_ERRORS * wrong.sum())


@dataclasses.dataclass(eq=False)
class _GuessedRows:
    """The part of `Rows` that training reads, with guessed confounders."""

    rows: Rows
    read: Callable[[Tree, Batch], Outputs]
    guesses: Tree
    _samples: dict[int, _GuessedRows] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.y, self.groups, self.inputs, self.map = self.rows.y, self.rows.groups, self.rows.inputs, self.rows.map
        found = self.rows.map(self.read, self.guesses)
        self.c, self.c_known = found["c"], found["c_known"]

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, limit: int) -> _GuessedRows:
        if limit < len(self) and limit not in self._samples:
            self._samples[limit] = _GuessedRows(self.rows.sample(limit), self.read, self.guesses)
        return self._samples.get(limit, self)
