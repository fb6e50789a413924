"""Figure 2 of the cIBP-VAE paper: swaps, triggering units and active features on coloured MNIST."""

from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.evaluation.records import Record
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common.job import Arm, Job
from cibp_jax.experiments.common.publish import publish
from cibp_jax.reporting import latents
from cibp_jax.reporting.page import Section, Table
from cibp_jax.reporting.wording import number


class Outcome(Record):
    """Medians over the seeds, on test rows. c-VAE has no gates, so it has None for their figures."""

    accuracy: float
    swap_keeps_digit: float | None
    swap_keeps_color: float | None
    gate_accuracy: float | None
    flip_removes_color: float | None
    active_colored: float | None
    active_white: float | None
    color_from_task_code: float | None
    digit_from_confounder_code: float | None


# For each field of `Outcome`, its title and what the paper says of it.
_FIGURES = {
    "accuracy": ("Accuracy", None),
    "swap_keeps_digit": ("Swaps keep the digit (2a)", "most of the ten digits"),
    "swap_keeps_color": ("Swaps keep the colour (2a)", "well transferred"),
    "gate_accuracy": ("Best gate for colour, balanced accuracy", None),
    "flip_removes_color": ("Flipping it removes colour (2b)", "shown in examples"),
    "active_colored": ("Active features, coloured (2c)", 26),
    "active_white": ("Active features, white (2c)", 24),
    "color_from_task_code": ("Colour read from the task code", None),
    "digit_from_confounder_code": ("Digit read from the confounder code", None),
}
_PANELS = {"reconstructions and swaps": "2a", "triggering units": "2b", "what the codes hold": "2c"}
_SMALL_DIGITS = "This run used scikit-learn's 8×8 digits in place of MNIST. Give --data_dir to use MNIST."


def run(options: ReproduceOptions) -> Reproduction:
    small = options.quick and options.data_dir is None
    seeds = options.seeds or (1 if options.quick else 4)
    shared = {
        "dataset": "colored_digits" if small else "colored_mnist",
        "data_dir": options.data_dir,
        "seeds": seeds,
        "steps": options.steps or (40 if options.quick else None),
        **({"widths": (32,), "units": 12} if options.quick else {}),
    }
    arms: dict[str, Arm] = {}
    for index, recipe in enumerate([options.recipe] if options.recipe else ["default", "paper"]):
        methods = {"cibp_vae": "cIBP-VAE"} | ({} if index else {"cvae": "c-VAE"})
        job = Job(options, recipe, method=list(methods), recipe=recipe, **shared)
        arms |= {f"{title}, {recipe} recipe": job.method(name) for name, title in methods.items()}

    ours = {title: _outcome(arm) for title, arm in arms.items()}
    rows = [[*titles, *(getattr(found, field) for found in ours.values())] for field, titles in _FIGURES.items()]
    table = Table(f"Test rows, median of {seeds} seed(s).", ["Figure", "The paper", *ours], rows)
    return publish(
        "colored_mnist",
        options,
        title="cIBP-VAE on coloured MNIST",
        about=[
            "Figure 2 of Gyawali et al. A quarter of the digits are white, red, green and blue, and training never "
            "sees the colour. Gates are chosen on validation rows and scored on test rows.",
            "The paper recipe has the paper's settings with its outright errors corrected. The paper gives no batch "
            "size, temperature or number of epochs. The default recipe is this library's own.",
        ],
        sections=[Section("Ours beside the paper", [table]), *(s for pair in arms.items() for s in _panels(*pair))],
        ours=ours,
        summary=[
            f"{title}: accuracy {number(found.accuracy)}; swaps keep the digit {number(found.swap_keeps_digit)} "
            f"and the colour {number(found.swap_keeps_color)}"
            + ("" if found.gate_accuracy is None else f"; colour gate {number(found.gate_accuracy)}")
            for title, found in ours.items()
        ],
        paper=[Table("Its Figure 2 and its text.", ["Figure", "Published"], [row[:2] for row in rows if row[1]])],
        stand_in=_SMALL_DIGITS if small else None,
    )


def _outcome(arm: Arm) -> Outcome:
    median = arm.latents.median
    gate, flip, active = (
        median.gates.get("colored"),
        median.flips.get("colored"),
        median.active_by_level.get("colored", {}),
    )
    return Outcome(
        accuracy=arm.test().median.scores["accuracy"],
        swap_keeps_digit=median.swaps.get("digit"),
        swap_keeps_color=median.swaps.get("color"),
        gate_accuracy=gate.balanced_accuracy if gate else None,
        flip_removes_color=flip.removes if flip else None,
        active_colored=active.get("yes"),
        active_white=active.get("no"),
        color_from_task_code=median.probes["task_code"].get("color"),
        digit_from_confounder_code=median.probes["confounder_code"].get("digit"),
    )


def _panels(title: str, arm: Arm) -> list[Section]:
    drawn = latents.sections(arm.name, arm.job.metrics.data.spec, arm.latents, arm.arrays("latents"))
    blocks = {section.title.partition(": ")[2]: section.blocks for section in drawn}
    return [
        Section(f"Paper's Figure {panel}: {title}", blocks[part]) for part, panel in _PANELS.items() if part in blocks
    ]
