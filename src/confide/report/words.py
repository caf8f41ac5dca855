"""Figures and findings in plain words, for the report and the terminal alike."""

import math
from collections.abc import Iterable

from confide.report.facts import Record
from confide.study import Head, Study
from confide.wording import HARMLESS, counted, escaped, places_for, with_minus

SWAMPED, HIDDEN, UNDEFINED = "too noisy", "too few to show", "not defined"
NOT_A_DIAGNOSIS = "This is a research tool, not a diagnosis: do not base a patient's care on it."
WITHOUT_PRIVACY = "Computed without privacy, straight from the records, which only a simulation can do."
_DECISIONS = {"sensitivity", "specificity", "ppv", "npv", "right"}
_PERCENTAGES = {
    *_DECISIONS,
    "prevalence",
    "accuracy",
    "weighted_f1",
    "band_accuracy",
    "within_one_band",
    "share",
}
_IN_THE_OUTCOMES_UNITS = {"rmse", "mae", "mean_observed", "mean_prediction", "mean_error"}
_INSTRUMENTS = {"cesd": "CES-D", "madrs": "MADRS", "sans": "SANS"}


def plain(name: object) -> str:
    """What another party's metrics give as a name, whatever it is."""
    return escaped(str(name), keep=HARMLESS)


def listed(names: Iterable[object]) -> str:
    *others, last = map(plain, names)
    return f"{', '.join(others)} and {last}" if others else last


def patients(study: Study, number: float) -> str:
    return ("" if study.privacy.exact else "about ") + counted(number, "patient")


def patients_or_few(study: Study, number: float | None) -> str:
    return f"fewer than {study.privacy.min_group} patients" if number is None else patients(study, number)


def withholding(study: Study, names: Iterable[object]) -> str:
    return (
        f"So that no group of fewer than {study.privacy.min_group} patients shows, the model has no term for "
        f"{listed(names)}. A feature's levels that have no term count as one."
    )


def absence(record: Record, name: str) -> str:
    """Why a figure is not shown, or nothing if it is."""
    if record.get("hidden"):
        return HIDDEN
    if record.get(name) is None:
        return UNDEFINED
    return SWAMPED if name in record["swamped"] else ""


def number(value: float, name: str, head: Head) -> str:
    if name in _PERCENTAGES or (name in _IN_THE_OUTCOMES_UNITS and not head.continuous):
        written = f"{value:z.{0 if name in _DECISIONS else 1}%}"
    elif name in _IN_THE_OUTCOMES_UNITS and head.continuous:
        written = f"{value:z,.{places_for(0, head.width)}f}"
    else:
        written = f"{value:z.{3 if name in ('brier', 'net_benefit') else 2}f}"
    return with_minus(written)


def interval(record: Record, name: str, head: Head) -> str:
    low, high = (number(end, name, head) for end in record[f"{name}_interval"])
    return f"{low.removesuffix('%')}{' to ' if '−' in low else '–'}{high}"


def estimate(record: Record, name: str, head: Head) -> str:
    return absence(record, name) or f"{number(record[name], name, head)} ({interval(record, name, head)})"


def definition(study: Study, name: str) -> str:
    outcome = study.outcomes[name]
    source = f"“{outcome.column[0]}”" if outcome.column else name
    if form := outcome.instrument:
        letters = form.rstrip("0123456789")
        title = _INSTRUMENTS.get(form, f"{letters.upper()}-{form.removeprefix(letters)}")
        source = " ".join(filter(None, (title, outcome.scale, "score")))
    return outcome.definition(source)


def defined_outcomes(study: Study) -> str:
    return listed(f"{name} ({definition(study, name)})" for name in study.outcomes)


def sites(metrics: Record) -> str:
    return counted(len(metrics["site_names"]), "site")


def marked_sites(metrics: Record) -> str:
    """The sites, which are said to be simulated if they were."""
    return counted(len(metrics["site_names"]), "simulated site" if "simulation" in metrics else "site")


def warnings(study: Study, metrics: Record) -> list[str]:
    simulation, found = metrics.get("simulation", {}), []
    if simulation.get("synthetic"):
        found.append(
            "These patients are synthetic. The figures rehearse the study, and say nothing of real people."
        )
    if simulation.get("seeded") and not study.privacy.exact:
        found.append(
            "This simulation was seeded. Whoever knows the seed can subtract the noise, "
            "so these figures carry no privacy guarantee."
        )
    if withheld := metrics.get("withheld"):
        found.append(withholding(study, withheld))
    return found


def budget(study: Study) -> str:
    power = round(math.log10(delta := study.privacy.delta))
    superscript = str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"ε = {study.privacy.epsilon:g}, δ = {f'10{superscript}' if math.isclose(delta, 10**power) else delta}"


def privacy(study: Study) -> str:
    if study.privacy.exact:
        return (
            "No record left its site, and sums travelled encrypted. This is an exact study: the sums carry no "
            "noise, so it trusts the lead, and nothing limits what the model reveals about one patient."
        )
    factor = math.exp(study.privacy.epsilon)
    return (
        f"No record left its site; only encrypted sums with added noise did ({budget(study)}). With or without "
        f"any one patient's records, the chance of any result differs by a factor of at most "
        f"{f'{factor:,.1f}' if factor < 1e6 else f'{factor:.1e}'}, plus δ."
    )
