"""What a vertical study releases, and what that costs. Its messages are not sums: parties/vertical has them."""

from dataclasses import dataclass
from typing import Any, Literal

from confide.analyses.vertical.settings import Vertical, flip_chance
from confide.errors import ConfideError
from confide.kernel import accounting
from confide.kernel.schedule import Schedule
from confide.study import Study
from confide.study.codes import fold

# Past this, fewer than one report in twenty-five would be false.
MAX_EPSILON = 4
StepName = Literal["blind", "answer", "people", "scores", "report"]
_KEYS = ("name", "task", "data", "outcomes", "features", "privacy", "vertical")


@dataclass(frozen=True)
class Step:
    """The outcome site and its partners take turns. `to_train` is what only a training run adds to `what`."""

    by_outcome_site: bool
    what: str
    to_train: str = ""


STEPS: dict[StepName, Step] = {
    "blind": Step(True, "all its people's identifiers, blinded"),
    "answer": Step(False, "those identifiers blinded again, and its own blinded"),
    "people": Step(
        True, "the matched identifiers", ", with each training outcome (yes, no or missing) randomised"
    ),
    "scores": Step(False, "a rounded score for each matched person, without noise"),
    "report": Step(True, "exact counts of people", ", and the test figures with noise"),
}


def senders(study: Study, step: StepName) -> list[str]:
    return (
        [study.settings(Vertical).outcome_site]
        if STEPS[step].by_outcome_site
        else study.settings(Vertical).partners
    )


def readers(study: Study, step: StepName) -> list[str]:
    """The sites that read this step's messages. Only the lead reads the report."""
    return (
        [] if step == "report" else sorted(study.settings(Vertical).sites.keys() - set(senders(study, step)))
    )


class VerticalSchedule(Schedule):
    """No phase, so the gate refuses every sum. ε is for a change of one person's outcome, missing or not."""

    def cost(self, step: StepName) -> tuple[str, accounting.Event]:
        """Whose outcomes the step reads, and at what price. A partner's steps have no bound."""
        if not STEPS[step].by_outcome_site:
            return "all", accounting.gaussian(0)
        if self.study.settings(Vertical).model or step == "blind":
            return "all", accounting.FREE
        if step == "people":
            # No mechanism with this ε and no δ costs more than the response with two values, so that one is charged.
            return "train", accounting.randomised_response(flip_chance(self.study.privacy.epsilon))
        return "test", accounting.gaussian(self.noise)

    def spending(self, batches: int = 1) -> accounting.Spending:
        costs = (self.cost(name) for name, step in STEPS.items() if step.by_outcome_site)
        return {part: [event] for part, event in costs if event != accounting.FREE}

    def charges(self, site: str) -> bool:
        return site == self.study.settings(Vertical).outcome_site

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "phase": name,
                "what": step.what + ("" if self.study.settings(Vertical).model else step.to_train),
                "from": senders(self.study, name),
                "to": readers(self.study, name) or ["the lead"],
            }
            for name, step in STEPS.items()
        ]


def check_settings(study: Study) -> None:
    """Raise ConfideError for what a vertical study cannot do."""
    for key in study.document():
        if key not in _KEYS:
            raise ConfideError(f"{key}: a vertical study has no use for it. Remove it.")
    for name in study.array_features:
        raise ConfideError(f"features.{name}: a vertical study takes no feature with a `kind`. Remove it.")
    if not study.data.patient:
        raise ConfideError("data.patient: name the column by which the sites match their people.")
    if [outcome.yes_or_no for outcome in study.outcomes.values()] != [True]:
        raise ConfideError("outcomes: a vertical study has one outcome, a yes or no. Run a study for each.")
    _check_outcome_columns(study, study.data.patient)
    if study.privacy.epsilon > MAX_EPSILON:
        raise ConfideError(
            f"privacy.epsilon: above {MAX_EPSILON}, a vertical study would hand the partners nearly every "
            f"true outcome. Give {MAX_EPSILON} or less."
        )


def _check_outcome_columns(study: Study, patient: str) -> None:
    """Identifiers and features have no noise, so neither may be read from a column of the outcome."""
    protected = {fold(column) for outcome in study.outcomes.values() for column in outcome.columns}
    by_place = {f"features.{name}": columns for name, columns in study.feature_columns.items()}
    for place, columns in (by_place | {"data.patient": (patient,)}).items():
        for column in columns:
            if fold(column) in protected:
                raise ConfideError(
                    f"{place}: the column `{column}` is part of the outcome, which would then have no "
                    "protection. Name another column."
                )
