"""The figures and tables that a study publishes: the scores, the curves, the features that matter, the cohort."""

import itertools
from collections.abc import Sequence

import numpy as np

from cibp_jax.evaluation.cohort import Missingness, Subgroup, Summary
from cibp_jax.evaluation.findings import AuditResult, Estimate
from cibp_jax.evaluation.importance import Importance
from cibp_jax.evaluation.metrics import Metrics
from cibp_jax.reporting.answer import confounders_only, unadjusted_of
from cibp_jax.reporting.page import Block, Figure, Table, Text, colour, marker, new_figure
from cibp_jax.reporting.plots import axis_label, floats, legend, score_axis, short
from cibp_jax.reporting.wording import SCORE_NAMES, number, p_text, with_interval

_DRAWN_FEATURES = 15
_LISTED_FEATURES = 500
_MOST_PANELS = 4


def answer_figure(metrics: Metrics) -> Figure:
    """Each model's headline score on all held-out rows and on matched ones, beside that of the confounders alone."""
    score = metrics.performances[metrics.lead].headline

    def estimates(audit: AuditResult) -> list[Estimate | None]:
        matched = audit.control.matched if audit.control else None
        return [(scores or {}).get(score) for scores in (audit.scores, matched.scores if matched else None)]

    models = {name: estimates(performance.first_test.audit) for name, performance in metrics.performances.items()}
    if metrics.unadjusted:
        models["Linear, no removal"] = estimates(metrics.unadjusted.audit)
    if alone := confounders_only(metrics):
        models["Confounders alone"] = [alone[score], None]
    figure, (axes,) = new_figure(size=(5.2, 1.0 + 0.38 * len(models)))
    handles = {}
    for series, name in enumerate(["All rows", "Matched rows"]):
        drawn = [(at, one.value, one.low, one.high) for at, own in enumerate(models.values()) if (one := own[series])]
        if drawn:
            places, value, low, high = floats(drawn).T
            places += (0.3 * series - 0.15) * bool(metrics.data.confounders)
            axes.hlines(places, low, high, color=colour(series), linewidth=1.5)
            (handles[name],) = axes.plot(value, places, marker(series), color=colour(series), markersize=5)
    caption = f"{SCORE_NAMES[score]}, with 95% intervals. " + (
        "Lower is better." if score == "mae" else "The dotted line is chance."
    )
    if metrics.data.classes:
        axes.axvline(1 / len(metrics.data.classes), color="0.4", linestyle=":", linewidth=1)
    if len(handles) > 1:
        legend(axes, list(handles.values()), list(handles))
        caption += (
            " Among matched rows the confounders say next to nothing about the label, so they cannot help a model."
        )
    axes.set_yticks(range(len(models)), list(models))
    axes.set_ylim(len(models) - 0.5, -0.5)
    score_axis(axes, "x", score)
    return Figure(caption, figure)


def importance_blocks(metrics: Metrics, name: str) -> list[Block]:
    """The method's largest effects; and, if it removes, those of the model with no removal."""
    after = metrics.performances[name].importance
    if not after:
        return []
    unadjusted = unadjusted_of(metrics) if metrics.removes(name) else None
    rankings = {name: after} | ({"no removal": unadjusted.importance} if unadjusted and unadjusted.importance else {})
    by_key = [{(one.feature, one.towards): one for one in ranking} for ranking in rankings.values()]
    # Taken in turn from each ranking, so that a feature that removal silenced is shown too.
    keys = list(dict.fromkeys(key for turn in itertools.zip_longest(*by_key) for key in turn if key))
    classes = metrics.data.classes or ()
    names = [f"{feature} → {towards}" if len(classes) > 2 else feature for feature, towards in keys]
    target = f"log-odds of {metrics.data.label} = {classes[1]}" if len(classes) == 2 else metrics.data.label
    target = "logit of the class" if len(classes) > 2 else target
    shown = sorted(
        range(min(len(keys), _DRAWN_FEATURES)), key=lambda at: -abs(getattr(by_key[0].get(keys[at]), "effect", 0))
    )
    figure, (axes,) = new_figure(size=(5.4, 1.3 + 0.22 * len(shown)))
    handles = []
    for series, ranking in enumerate(by_key):
        found = [ranking.get(keys[at]) for at in shown]
        effect, low, high = floats([(one.effect, one.low, one.high) if one else [None] * 3 for one in found]).T
        places = np.arange(len(shown)) + 0.3 * (series - (len(by_key) - 1) / 2)
        axes.hlines(places, low, high, color=colour(series), linewidth=1.2)
        handles += axes.plot(effect, places, marker(series), color=colour(series), markersize=4)
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.set_yticks(range(len(shown)), [short(names[at], 34) for at in shown], fontsize=8)
    axes.set(xlabel=axis_label(f"Change for one SD in the {target}"), ylim=(len(shown) - 0.5, -0.5))
    legend(axes, handles, list(rankings))
    models = "folds" if len(metrics.data.folds) > 1 else "seeds"
    caption = f"The mean slope of the {target} along each feature, on held-out rows."
    caption += f" Lines span the {models}." if after[0].models > 1 else " Use --folds to see how stable it is."
    caption += f" “No removal” is {unadjusted.name}." if unadjusted and len(rankings) > 1 else ""
    header = [
        "Feature",
        *(f"{title}, {model}" for model in rankings for title in ("Effect", "Least", "Most", "Same sign")),
    ]
    rows = [
        [title, *(cell for ranking in by_key for cell in _effect_cells(ranking.get(key)))]
        for title, key in zip(names[:_LISTED_FEATURES], keys, strict=False)
    ]
    note = (
        "A slope shows what the model uses, not a cause. Correlated features share their effect, or offset one another."
    )
    return [
        Figure(caption, figure),
        Text(note, "note"),
        Table(f"The {len(rows):,} largest effects, over {models}.", header, rows, True),
    ]


def _effect_cells(one: Importance | None) -> list[object]:
    return [one.effect, one.low, one.high, f"{one.same_sign} of {one.models}"] if one else [None] * 4


def curve_blocks(metrics: Metrics, name: str) -> list[Block]:
    """A column of panels for all rows, and one for each confounder."""
    curves, has_classes = metrics.performances[name].curves, bool(metrics.data.classes)
    columns = [list(own) for _, own in itertools.groupby(curves, lambda one: one.confounder)]
    figures: list[Block] = []
    for batch in itertools.batched(columns, _MOST_PANELS, strict=False):
        size = (0.4 + 2.5 * len(batch), 2.6 * (1 + has_classes))
        figure, panels = new_figure(1 + has_classes, len(batch), size, sharey="row")
        for own, roc, calibration in zip(batch, panels, panels[-len(batch) :], strict=False):
            for index, one in enumerate(own):
                title = (
                    f" {short(one.stratum, 16)} ({f'{one.auc:.2f}' if one.true_positive_rate else f'n = {one.rows:,}'})"
                )
                calibration.plot(
                    one.predicted, one.observed, color=colour(index), marker=marker(index), ms=3, lw=1, label=title
                )
                if has_classes:
                    roc.plot(one.false_positive_rate, one.true_positive_rate, color=colour(index), lw=1.2, label=title)
            roc.set_title(f"By {short(own[0].confounder)}" if own[0].confounder else "Overall", fontsize=9)
            roc.legend(loc="lower right", frameon=False, fontsize=7, handlelength=1)
            for axes in {roc, calibration}:
                start = 0 if has_classes else own[0].predicted[0]
                axes.axline((start, start), slope=1, color="0.6", linestyle=":", linewidth=0.8)
                if has_classes:
                    axes.set(
                        xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel="False positive rate"
                    )
            calibration.set_xlabel("Predicted probability" if has_classes else "Mean prediction")
        panels[0].set_ylabel("True positive rate")
        panels[-len(batch)].set_ylabel("Observed share" if has_classes else "Mean label")
        caption = "ROC curves with their AUCs (above) and calibration (below)" if has_classes else "Calibration"
        figures.append(Figure(f"{caption}, on held-out rows. A calibrated model lies on the dotted line.", figure))
    if len(columns) > 1 and metrics.removes(name):
        note = (
            "A model that ignores a confounder is off the dotted line in strata whose labels differ from the average."
        )
        figures.append(Text(note, "note"))
    return figures


def partition_table(metrics: Metrics) -> Table:
    lead = metrics.performances[metrics.lead]
    others = [score for score in lead.by_partition[0].scores or () if score != lead.headline]
    rows = [
        [part.stratum, name, part.rows, with_interval(scores[lead.headline]), *(scores[each].value for each in others)]
        for name, performance in metrics.performances.items()
        for part in performance.by_partition
        if (scores := part.scores)
    ]
    titles = [SCORE_NAMES[score] for score in (lead.headline, *others)]
    caption = (
        f"Each {metrics.data.partition}, predicted by models that saw none of its rows, with 95% intervals. A dash "
        "is a score that its rows do not define, as when they are of one class."
    )
    return Table(
        caption, [metrics.data.partition or "", "Method", "Rows", *titles], sorted(rows, key=lambda row: str(row[0]))
    )


def cohort_blocks(cohort: Sequence[Subgroup], missingness: Missingness | None) -> list[Block]:
    rows = [["Rows", *(number(part.rows) for part in cohort)]]
    if cohort[0].groups < cohort[0].rows:
        rows.append(["Groups", *(number(part.groups) for part in cohort)])

    def shares(counts: list[int]) -> list[str]:
        return [f"{count:,} ({count / part.rows:.0%})" for count, part in zip(counts, cohort, strict=True)]

    for name, whole in cohort[0].columns.items():
        own: list[Summary] = [part.columns[name] for part in cohort]
        if whole.counts is None:
            rows.append(
                [
                    f"{name}, mean (SD)",
                    *(f"{one.mean:.4g} ({one.sd:.3g})" if one.sd is not None else number(one.mean) for one in own),
                ]
            )
        rows += [
            [f"{name}: {level}", *shares([(one.counts or {})[level] for one in own])] for level in whole.counts or ()
        ]
        if whole.missing:
            rows.append([f"{name}: missing", *shares([one.missing for one in own])])
    blocks: list[Block] = [Table("The whole dataset, by label.", ["", *(part.name for part in cohort)], rows)]
    if missingness:
        text = f"{100 * missingness.share:.2g}% of feature values are missing, in {missingness.features:,} feature(s)."
        tests = ", ".join(f"{name}, p = {p_text(p)}" for name, p in missingness.p_adjusted.items())
        blocks.append(
            Text(text + f" Corrected tests of the gaps' independence given the label: {tests}." * bool(tests))
        )
    return blocks
