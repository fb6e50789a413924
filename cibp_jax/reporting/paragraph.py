"""A methods paragraph for a paper, with this job's numbers and the references that it cites."""

from cibp_jax import __version__
from cibp_jax.evaluation.metrics import MethodMetrics, Metrics
from cibp_jax.reporting.answer import answer_lines, choice_text, name_list, unit

# What each method is, to follow "We trained". A name in braces cites an entry of `_REFERENCES`.
_METHODS = {
    "plain": "a neural network with no adjustment",
    "linear": "a ridge-penalised linear model with no adjustment",
    "deconfound": "a cross-fitted stack of ridge regressions on fixed features, with the confounders as covariates or "
    "their share of the score cancelled, that needs no confounder to predict",
    "debias": "a model that is kept from relying on shortcuts that it finds without confounder labels",
    "regress_out": "a linear model of inputs from which the confounders were regressed out within each fold {snoek}",
    "combat": "a linear model of inputs harmonised by ComBat within each fold {johnson}{fortin}",
    "dfr": "a model whose last layer is refitted on group-balanced rows {kirichenko}",
    "group_dro": "a model that minimises its worst group's loss {sagawa}",
    "reweight": "a neural network on batches in which the label is independent of the confounders",
    "leace": "a neural network whose features had the confounders linearly erased {belrose}",
    "mdn": "a neural network with metadata normalisation {lu}",
    "cfnet": "a neural network against an adversary that correlates its features with the confounders {zhao}",
    "sadeghi": "a neural network against an adversary that predicts the confounders by least squares {sadeghi}",
    "xie": "a neural network against an adversary that classifies the confounders {xie}",
    "zafar": "a neural network with a penalty on its score's correlation with the confounders {zafar}",
    "cibp_vae": "a conditional variational autoencoder with an Indian buffet process prior {gyawali}",
    "cvae": "a conditional variational autoencoder with a Gaussian prior {gyawali}",
    "qrs_linear": "a linear model of each lead's QRS integral",
}
_REFERENCES = {
    "belrose": "Belrose N, et al. LEACE: perfect linear concept erasure in closed form. NeurIPS 2023.",
    "fortin": "Fortin JP, et al. Harmonization of cortical thickness measurements across scanners and sites. "
    "NeuroImage 2018;167:104-120.",
    "gyawali": "Gyawali PK, Knight C, Ghimire S, Horacek BM, Sapp JL, Wang L. Deep generative model with beta "
    "Bernoulli process for modeling and learning confounding factors.",
    "holm": "Holm S. A simple sequentially rejective multiple test procedure. Scand J Stat 1979;6:65-70.",
    "johnson": "Johnson WE, Li C, Rabinovic A. Adjusting batch effects in microarray expression data using empirical "
    "Bayes methods. Biostatistics 2007;8:118-127.",
    "kirichenko": "Kirichenko P, Izmailov P, Wilson AG. Last layer re-training is sufficient for robustness to "
    "spurious correlations. ICLR 2023.",
    "lu": "Lu M, et al. Metadata normalization. CVPR 2021.",
    "sadeghi": "Sadeghi B, Yu R, Boddeti V. On the global optima of kernelized adversarial representation learning. "
    "ICCV 2019.",
    "sagawa": "Sagawa S, Koh PW, Hashimoto TB, Liang P. Distributionally robust neural networks for group shifts. "
    "ICLR 2020.",
    "shah": "Shah RD, Peters J. The hardness of conditional independence testing and the generalised covariance "
    "measure. Ann Stat 2020;48:1514-1538.",
    "snoek": "Snoek L, Miletić S, Scholte HS. How to control for confounds in decoding analyses of neuroimaging data. "
    "NeuroImage 2019;184:741-760.",
    "xie": "Xie Q, Dai Z, Du Y, Hovy E, Neubig G. Controllable invariance through adversarial feature learning. "
    "NeurIPS 2017.",
    "zafar": "Zafar MB, Valera I, Gomez Rodriguez M, Gummadi KP. Fairness constraints: mechanisms for fair "
    "classification. AISTATS 2017.",
    "zhao": "Zhao Q, Adeli E, Pohl KM. Training confounder-free deep learning models for medical applications. "
    "Nat Commun 2020;11:6010.",
}


class _Citations(dict[str, str]):
    """Numbers the references in the order in which they are first asked for."""

    def __missing__(self, key: str) -> str:
        return self.setdefault(key, f"[{len(self) + 1}]")


def methods_paragraph(metrics: Metrics) -> tuple[str, list[str]]:
    """The paragraph, and its numbered references."""
    data, cite, lead = metrics.data, _Citations(), metrics.methods[metrics.lead]
    test = metrics.performances[metrics.lead].first_test
    audit, rows = test.audit, unit(data)
    groups = metrics.cohort[0].groups if metrics.cohort else data.rows
    is_table = len(data.spec.shape) == 1
    inputs = f"{data.spec.shape[0]:,} features" if is_table else f"inputs of {' × '.join(map(str, data.spec.shape))}"
    if data.spec.blocks:
        inputs = f"{sum(data.spec.blocks):,} features of the pretrained network {data.backbone}"
    methods = [f"{_what(name, method).format_map(cite)} ({name})" for name, method in metrics.methods.items()]
    sentences = [
        f"We predicted {data.label} from {inputs} in {data.rows:,} {rows}"
        + f" from {groups:,} independent groups" * (groups < data.rows)
        + (f", treating {name_list(data.confounders)} as confounding." if data.confounders else "."),
        f"With cibp_jax {__version__}, we trained {'; and '.join(methods)}." + choice_text(lead) * (len(methods) == 1),
        _design(metrics) + ", and no group was in two parts." if groups < data.rows else f"{_design(metrics)}.",
        "No test row was used for scaling or to choose settings."
        * ("validation" not in metrics.performances[metrics.lead].tests),
    ]
    if gaps := metrics.missingness:
        sentences.append(
            f"Missing values ({100 * gaps.share:.2g}% of all) were replaced by the feature's training mean."
        )
    if len(test.seeds) > 1:
        sentences.append(f"Predictions were averaged over {len(test.seeds)} seeds.")
    if metrics.confounders_only:
        baselines = [
            "the confounders alone, with splines for amounts",
            *["the unadjusted inputs"] * bool(metrics.unadjusted),
        ]
        sentences.append(
            f"For comparison, we fitted ridge regression within the same split to {', and to '.join(baselines)}."
        )
    if audit.confounders:
        sentences.append(
            "We tested whether held-out predictions were independent of each confounder given the label with a "
            f"generalised covariance test {cite['shah']} and {audit.permutations:,} permutations, corrected by Holm's "
            f"method {cite['holm']} at the {audit.significance:g} level."
        )
    widening = ", widened by √2 because the folds share training data" * (len(data.folds) > 1)
    sentences.append(
        f"Brackets give 95% bootstrap intervals over {'groups' if groups < data.rows else rows}{widening}."
    )
    first, *rest = answer_lines(metrics)
    paragraph = " ".join(
        filter(None, [*sentences, f"The {metrics.lead} model{first.removeprefix(metrics.lead)}", *rest])
    )
    return paragraph, [f"{mark} {_REFERENCES[key]}" for key, mark in cite.items()]


def _what(name: str, method: MethodMetrics) -> str:
    what = _METHODS.get(name, "a model")
    if name != "deconfound":
        return what
    network = "a neural network that is kept from relying on the confounders"
    # Results of format 1 name no candidates, and were the network's alone.
    return {"heads": what, "all": f"{what}, and {network}"}.get(method.settings.get("candidates", ""), network)


def _design(metrics: Metrics) -> str:
    data = metrics.data
    if data.partition:
        return f"We used {len(data.folds)}-fold cross-validation in which each {data.partition} was held out whole"
    if len(data.folds) > 1:
        return f"We used stratified {len(data.folds)}-fold cross-validation"
    names = {"train": "training", "val": "validation"}
    parts = [f"{count:,} {names.get(part, part)}" for part, count in data.folds[0].items()]
    return f"The data were split into {name_list(parts)} {unit(data)}"
