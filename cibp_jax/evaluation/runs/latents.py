"""The analysis of a VAE's codes: every chosen run on its own fold's held-out rows, and the median over them."""

from functools import partial

from msgspec.structs import replace

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.engine.threads import for_each_run
from cibp_jax.engine.trained import Run, Trained
from cibp_jax.evaluation.analysis import Analysis
from cibp_jax.evaluation.latents.examples import studied_columns
from cibp_jax.evaluation.latents.findings import CodeFigures, Latents
from cibp_jax.evaluation.latents.gallery import gallery, portraits
from cibp_jax.evaluation.latents.sample import FoldSample, sample_fold
from cibp_jax.evaluation.latents.study import FLIPPED_ROWS, Autoencoder, Study
from cibp_jax.evaluation.latents.switches import rank_axes, rank_switches
from cibp_jax.evaluation.records import as_saved
from cibp_jax.evaluation.seeds import median_of
from cibp_jax.training.anchors import AXES

BOUND_ROWS = 128  # The importance bound decodes each row many times.
_FEW_RUNS = 8  # With more, all but the best flip fewer rows. Their median is no less precise.


def analyse(
    trained: Trained, dataset: Dataset, folds: list[Fold], samples: dict[int, FoldSample] | None = None
) -> Analysis[Latents]:
    """Probes, swaps, triggering units and recurring switches. docs/latents.md lists the metrics.

    Give the same `samples`, at first empty, for every method on one dataset, and each fold's reference models
    are fitted once.
    """
    samples = {} if samples is None else samples
    for fold in {run.fold for run in trained.chosen} - samples.keys():
        samples[fold] = sample_fold(dataset, folds[fold])
    best = trained.best

    def examine(run: Run) -> tuple[Study, CodeFigures]:
        sample = samples[run.fold]
        rows = FLIPPED_ROWS if run is best or len(trained.chosen) <= _FEW_RUNS else FLIPPED_ROWS // 4
        study = Study(autoencoder_of(trained, run), sample, rows)
        bounded = sample.test.head(BOUND_ROWS)
        return study, study.figures({**trained.diagnose(run, bounded.inputs, bounded.label)}, len(bounded.inputs))

    examined = for_each_run(examine, trained.chosen)
    studies = {index: study for index, (study, _) in examined.items()}
    figures = {index: found for index, (_, found) in examined.items()}
    peers = {run.index: studies[run.index] for run in trained.chosen if run.fold == best.fold}
    del peers[best.index]
    switches, axes = rank_switches(studies[best.index], peers), rank_axes(studies[best.index])
    columns, left_out = studied_columns(dataset)
    median = median_of(list(figures.values()))
    # Some levels are flipped only in the runs with a good gate, and a median of just those would flatter.
    flips = {name: found for name, found in median.flips.items() if all(name in run.flips for run in figures.values())}
    metrics = Latents(
        best=best.index,
        label=dataset.label.name,
        continuous=[variable.name for variable in (dataset.label, *columns) if not variable.categorical],
        left_out=left_out,
        runs=[replace(figures[run.index], index=run.index, seed=run.seed, fold=run.fold) for run in trained.chosen],
        median=replace(median, flips=flips),
        switches=switches,
        axes=axes,
    )
    arrays = gallery(studies[best.index], switches) | portraits(studies[best.index], switches, axes, dataset.pictures)
    return Analysis(as_saved(metrics), arrays)


def autoencoder_of(trained: Trained, run: Run) -> Autoencoder:
    model = trained.model(run)
    stability = model["anchors"]["stability"].tolist() if "anchors" in model else []
    return Autoencoder(partial(trained.apply, run), partial(trained.decode, run), stability[:-AXES], stability[-AXES:])
