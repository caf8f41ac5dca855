"""The study's methods, as a paragraph for a paper."""

from confide.learning.learner import Learner
from confide.learning.report.summary import validation_by
from confide.report.facts import Record
from confide.report.words import budget, defined_outcomes, listed, marked_sites
from confide.study import Study
from confide.wording import counted


def methods_paragraph(study: Study, metrics: Record, verb: str, fitting: str) -> str:
    """`verb` says what the study did with the model, and `fitting` how it was fitted."""
    model = Learner.of(study).described(study)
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
    """How the patients were split, and how the learner fitted the model."""
    learner, parts = Learner.of(study), zip(("training", "validation", "test"), study.data.split, strict=True)
    shares = listed(f"{part} ({share:.0%})" for part, share in parts if share)
    return (
        f"Patients, with all their records, were assigned at random to {shares}. "
        + learner.how_fitted(study, metrics)
        + f" The model is based on {learner.source}." * bool(learner.source)
    )


def _protection(study: Study) -> str:
    sealed = "Sites released only masked, homomorphically encrypted (CKKS) sums"
    if study.privacy.exact:
        return f"{sealed}, to which no noise was added."
    return (
        f"{sealed} with Gaussian noise, so that everything released, this evaluation included, is "
        f"differentially private for each patient at a site ({budget(study)})."
    )
