"""Training against a shortcut that nobody recorded. It never reads the confounders.

It guesses the shortcut from poor cues, and trains two networks side by side: a plain one, and `deconfound`'s against
the guess. Held-out rows share the shortcut, so the second is delivered only if it wins on those that go against it.
"""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Batch, Candidate, Held, Method, Outputs, Prepared, Problem, State, Step, Tree
from cibp_jax.training.criteria import validation_rows
from cibp_jax.training.defaults import with_supervised_defaults
from cibp_jax.training.guesses import Guesser
from cibp_jax.training.robust import picture_steps, robust_network, with_robust_defaults
from cibp_jax.training.supervised import supervised

# What the rows against the guess must gain, over what the others lose. Ignoring real evidence trades about evenly.
_GAIN_OVER_COST = 1.5
_STANDARD_ERRORS = 1.0  # The gain must exceed this many. The guess has passed its own test, and such rows are few.
_BELOW_CHANCE = 0.75  # The most errors that the debiased network may make on them, as a share of chance's.
_PRIOR_ROWS = 20


def build(settings: Settings, problem: Problem) -> Method:
    guesser, problem = Guesser(problem), dataclasses.replace(problem, confounders=())
    settings = dataclasses.replace(settings, criterion=None).with_defaults(average=True)
    settings = settings.with_defaults(max_steps=with_supervised_defaults(settings, problem).max_steps)
    settings = with_robust_defaults(settings, problem)
    assert settings.max_steps is not None
    steps = picture_steps(settings.max_steps) if settings.instance_norm else settings.max_steps
    # Where it picks its step, it is then `--method=plain` exactly.
    plain = supervised(dataclasses.replace(settings, average=settings.average and settings.keep == "last"), problem)
    robust = robust_network(dataclasses.replace(settings, max_steps=steps), guesser.guessed_problem)

    def prepare(held: Held) -> Prepared:
        weights, context = robust.prepare(guesser.guessed(held))
        return Prepared(weights, {**context, "guesses": guesser.guesses(held)})

    def init(key: Array, context: Tree) -> State:
        first, second = plain.init(key, context), robust.init(key, context)
        verdict = {"debiased": jnp.zeros((), bool), "errors": jnp.zeros(2)}
        model = {"plain": first.model, "robust": second.model, "guesses": context["guesses"], **verdict}
        return State(model, {"plain": first.optimizer, "robust": second.optimizer})

    def step(state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        def against_the_guess(own: State) -> tuple[State, Array]:
            guessed = {name: each._replace(**guesser.confounders(guesses, each)) for name, each in batches.items()}
            own, terms = robust.step(own, guessed, step)
            return own, terms["task"]

        first, second = (State(state.model[name], state.optimizer[name]) for name in ("plain", "robust"))
        first, terms = plain.step(first, batches, step)
        guesses = step.context["guesses"]
        due = _any_used(guesses) & (step.number < robust.settings.total_steps)
        second, loss = jax.lax.cond(due, against_the_guess, lambda own: (own, jnp.zeros(())), second)
        model = {**state.model, "plain": first.model, "robust": second.model}
        return State(model, {"plain": first.optimizer, "robust": second.optimizer}), terms | {"debiased_loss": loss}

    def apply(model: Tree, batch: Batch) -> Outputs:
        return jax.lax.cond(
            model["debiased"], lambda: robust.apply(model["robust"], batch), lambda: plain.apply(model["plain"], batch)
        )

    def validate(model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        figures = plain.validate(model["plain"], held, tuning)
        if not _any_used(guesser.guesses(held)):
            return figures
        balanced = robust.validate(model["robust"], guesser.guessed(held), tuning)["criterion"]
        return figures | {"criterion": figures["criterion"] + balanced, "debiased_criterion": balanced}

    def finalize(model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        rows, against = validation_rows(held), guesser.against(held)
        scores = rows.map(plain.apply, model["plain"])["scores"], rows.map(robust.apply, model["robust"])["scores"]
        errors = np.array([_row_errors(each, rows.y, problem) for each in scores])
        means = errors[:, against if against.any() else slice(None)].mean(1)
        debiased = pays(errors[0], errors[1], against, chance=1 - 1 / problem.outputs if problem.classes else 1)
        return {**model, "debiased": np.bool_(debiased), "errors": means.astype(np.float32)}

    def candidates(model: Tree) -> list[Candidate]:
        guesses, (first, second), share = model["guesses"], model["errors"].tolist(), float(model["debiased"])
        shortcuts = [
            f"{cue.name}, which alone is right in {1 - guesses[key]['error']:.1%} of held-out rows"
            for key, cue in guesser.cues.items()
            if guesses[key]["used"]
        ]
        if not shortcuts:
            return [Candidate("the plain network, since no cue looked like a shortcut", first, 1.0)]
        both = [
            Candidate("the plain network", first, 1 - share),
            Candidate(f"the network trained against {'; and against '.join(shortcuts)}", second, share),
        ]
        return sorted(both, key=lambda candidate: -candidate.weight)

    return Method(
        settings,
        robust.batches,
        init,
        step,
        apply,
        validate,
        prepare,
        finalize,
        reads=robust.reads - {"criterion"},
        candidates=candidates,
        fits_on_validation=True,
    )


def pays(plain: np.ndarray, debiased: np.ndarray, against: np.ndarray, chance: float) -> bool:
    """Whether the debiased network should be delivered, from both networks' errors on each held-out row.

    It should not if the plain one does not fail on the rows `against` the guess, or if nothing else predicts them.
    `chance` is the mean error of a blind prediction.

    >>> against = np.arange(100) < 10
    >>> [pays(1.0 * against, errors, against, 0.5) for errors in (np.zeros(100), np.arange(100) % 2.0)]
    [True, False]
    """
    if against.all() or not against.any() or debiased[against].mean() > _BELOW_CHANCE * chance:
        return False
    # A network that ignores the shortcut errs alike on all rows, so they steady the estimate from those few.
    expected = (debiased[against].sum() + _PRIOR_ROWS * debiased.mean()) / (against.sum() + _PRIOR_ROWS)
    gains, cost = plain[against] - expected, (debiased - plain)[~against].mean()
    return bool(gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains) and gains.mean() > _GAIN_OVER_COST * cost)


def _any_used(guesses: Tree) -> Array:
    return jnp.stack([guess["used"] for guess in guesses.values()]).any()


def _row_errors(scores: np.ndarray, y: np.ndarray, problem: Problem) -> np.ndarray:
    """Whether each row's class is missed, or its squared error."""
    if not problem.classes:
        return (scores[:, 0] - y) ** 2
    return 1.0 * (problem.decide(np.exp(scores - scores.max(1, keepdims=True))) != y)
