"""The study's methods, as a paragraph for a paper."""

from confide.learning.report.summary import validation_by
from confide.report.facts import Record
from confide.report.words import budget, defined_outcomes, listed, marked_sites
from confide.study import Study
from confide.wording import counted

_MODELS = {
    "dcn": "a Deep & Cross Network with a linear path",
    "logistic": "a logistic regression",
    "mlp": "a multilayer perceptron with a linear path",
    "svm": "a linear support vector machine",
    "tree": "a decision tree",
    "forest": "a forest of randomised trees",
}
_METHODS = {
    "avgdiff": "averaged differences of local training (AvgDiff)",
    "ciil": "cyclic training at one site after another (CIIL)",
    "fedadam": "federated averaging with Adam at the server",
    "fedasync": "asynchronous local training, weighted by staleness",
    "fedavg": "federated averaging of local training",
    "fedavgm": "federated averaging with server momentum",
    "fedma": "matched averaging of local training (FedMA)",
    "fedprox": "federated averaging with a proximal penalty (FedProx)",
    "fedsgd": "federated gradient descent",
    "iil": "training at one site after another (IIL)",
    "median": "the median of the sites' local updates",
    "trimmed_mean": "a trimmed mean of the sites' local updates",
}
_BALANCING = {"weights": "class weights", "oversample": "oversampling", "smote": "SMOTE"}


def methods_paragraph(study: Study, metrics: Record, verb: str, fitting: str) -> str:
    """`verb` says what the study did with the model, and `fitting` how it was fitted."""
    model = _MODELS.get(study.model.kind, f"a {study.model.kind} model")
    if study.model.kind == "birnn":
        cell, sharing = (study.model.cell or "gru").upper(), study.model.sharing or "hard"
        model = f"a bidirectional {cell} with {sharing.replace('none', 'no')} sharing between outcomes"
    if study.model.hidden:
        model += f" (hidden layers of {listed(study.model.hidden)} units)"
    outcomes = defined_outcomes(study)
    sites = marked_sites(metrics)
    sentences = [
        f"With Confide we {verb} {model} that predicts {outcomes} from "
        f"{counted(len(study.feature_columns), 'predictor')}, across {sites} and without pooling their records.",
        *_sampling(study),
        "Records with no outcome were excluded. Numbers were clipped to ranges declared beforehand, and a missing "
        "value was replaced by the training mean, with an indicator; a missing category was coded as no level.",
        fitting,
        _protection(study),
    ]
    if minutes := study.actigraphy:
        made_up = (
            f" Training also used {minutes.augment} synthetic days a patient, drawn from their own minutes."
        )
        sentences.insert(
            1,
            "A record was one day of a patient's actigraphy, with missing minutes filled from their other days."
            + made_up * bool(minutes.augment),
        )
    if folds := metrics.get("cross_validation"):
        sentences.append(
            f"By {validation_by(folds)}, with every step repeated in each fold, each training patient was also a "
            "test patient once, and their predictions were pooled."
        )
    if "test" in metrics["participants"] or folds:
        kinds = {outcome.kind for outcome in study.outcomes.values()}
        measures = ["discrimination (AUC)", "net benefit at prespecified thresholds"] * (kinds != {"score"})
        measures += ["RMSE", "MAE", "R²"] * ("score" in kinds)
        errors = "sampling of patients" + ("" if study.privacy.exact else " and the privacy noise")
        sentences.append(
            f"On the test patients we assessed {listed(['calibration', *measures])}, from sums over bins of the "
            f"prediction. The 95% intervals come from a parametric bootstrap of the {errors}."
        )
    return " ".join(sentences)


def _sampling(study: Study) -> list[str]:
    if not (windows := study.windows):
        return []
    complete = "complete " * (windows.gaps == "drop")
    return [
        f"A sample was one form with the {counted(windows.days, 'day')} that ended on its date, and needed "
        f"{counted(windows.fewest_days, f'{complete}day')} of data. Each daily predictor entered as its mean and "
        f"standard deviation{', and day by day' * bool(study.array_shapes)}."
    ]


def development(study: Study, metrics: Record) -> str:
    settings = study.preprocessing
    steps = ["standardised"]
    steps += [f"reduced to {settings.pca} principal components shared by all sites"] * bool(settings.pca)
    steps += [f"perturbed in training (SD {settings.input_noise:g})"] * bool(settings.input_noise)
    balanced = (
        f" Classes were balanced by {_BALANCING[settings.balance]}." if settings.balance != "none" else ""
    )
    method = _METHODS.get(study.training.method, study.training.method)
    shares = (
        f"{part} ({share:.0%})"
        for part, share in zip(("training", "validation", "test"), study.data.split, strict=True)
        if share
    )
    assigned = f"Patients, with all their records, were assigned at random to {listed(shares)}. "
    if "forest" in metrics:
        return assigned + forest_sentence(study, metrics)
    return assigned + (
        f"Predictors were {listed(steps)}.{balanced} The model was trained by {method} for "
        f"{counted(len(metrics['rounds']), 'round')}. That of round {metrics['best_round']:d} was kept, and "
        "recalibrated by Platt scaling on the training patients."
    )


def forest_sentence(study: Study, metrics: Record) -> str:
    forest = metrics["forest"]
    size = f"The model has {counted(forest['trees'], 'tree')} with {forest['leaves']:,d} leaves in all."
    if study.privacy.exact:
        return (
            f"{size} They grew in {counted(len(metrics['rounds']), 'round')}, each node taking the best of a few "
            "random cuts by information gain. Risks are the mean over the trees, and were not recalibrated."
        ) + (study.privacy.min_group > 1 and "min_group" in metrics.get("privacy", ())) * (
            f" Each leaf holds {study.privacy.min_group} patients or more, and its risk was rounded."
        )
    return f"{size} Their cuts were drawn with no look at an outcome, and their leaves were counted once, with noise."


def _protection(study: Study) -> str:
    sealed = "Sites released only masked, homomorphically encrypted (CKKS) sums"
    if study.privacy.exact:
        return f"{sealed}, to which no noise was added."
    return (
        f"{sealed} with Gaussian noise, so that everything released, this evaluation included, is "
        f"differentially private for each patient at a site ({budget(study)})."
    )
