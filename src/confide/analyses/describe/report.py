"""The write-up of a baseline table."""

from typing_extensions import TypedDict

from confide.analyses.describe.table import QUANTILES
from confide.analyses.describe.variables import Variable, variables_of
from confide.report import words
from confide.report.blocks import PageSection, PageTable, Paragraph, WriteUp
from confide.report.facts import Facts, Record
from confide.report.words import absence, plain
from confide.study import Study
from confide.wording import places_for, with_minus


class Baseline(TypedDict):
    """By column of the table: its count of `patients`, and each of the `variables`' cells."""

    patients: dict[str, Record]
    without_outcome: float | None
    variables: dict[str, dict[str, Record]]


class BaselineFindings(Facts):
    baseline: Baseline


def baseline_write_up(study: Study, metrics: BaselineFindings) -> WriteUp:
    found, outcome = metrics["baseline"], next(iter(study.outcomes))
    columns = list(found["patients"])
    rows = [("Patients", *map(_count, found["patients"].values()))]
    for variable in variables_of(study):
        rows += _rows(variable, [found["variables"][variable.name][column] for column in columns])
    reading = (
        f"Groups under {study.privacy.min_group} patients are hidden, and so is what would give them by subtraction."
        if study.privacy.exact
        else "After each ± stands the 95% range of the privacy noise."
    )
    headers = ("", "All", *(f"{outcome}: {plain(column)}" for column in columns[1:]))
    table = PageTable(f"The patients. {reading}", headers, rows)
    by = f", by {outcome} ({words.definition(study, outcome)})" if columns[1:] else ""
    done = f"The patients of {words.sites(metrics)} are described together{by}."
    left = words.patients_or_few(study, found["without_outcome"])
    quartiles = (
        "Quartiles were interpolated between the two nearest values, and are shown with "
        f"{study.privacy.min_group} patients or more on either side."
        if study.privacy.exact
        else "Quartiles were interpolated in a noisy histogram of even bins, and their ranges take in whole bins."
    )
    method = (
        "Numbers were clipped to ranges declared beforehand. Each patient counts once, shared equally among their "
        f"rows. Means and quartiles leave out missing values, and shares are of all patients in a column. {quartiles}"
    )
    findings = [f"Left out with no outcome recorded: {left}."]
    return WriteUp(
        done,
        findings,
        [table],
        "Baseline table",
        [PageSection("Patients", [table])],
        [Paragraph(method, "paste")],
    )


def _rows(variable: Variable, cells: list[Record]) -> list[tuple[str, ...]]:
    name, rows = variable.name, []
    if variable.range:
        places = places_for(*variable.range)
        for title, first, others in (
            ("mean (SD)", "mean", ("sd",)),
            ("median (quartiles)", "median", ("lower_quartile", "upper_quartile")),
        ):
            written = [
                _absence(cell, first)
                or f"{_value(cell, first, places)} ({', '.join(_value(cell, key, places) for key in others)})"
                for cell in cells
            ]
            rows.append((f"{name}, {title}", *written))
    for level in variable.levels:
        rows.append((f"{name}: {level}", *(_count(cell["levels"][level]) for cell in cells)))
    if cells[0]["missing"].get("patients") != 0 or "patients_interval" in cells[0]["missing"]:
        rows.append((f"{name}, missing", *(_count(cell["missing"]) for cell in cells)))
    return rows


def _absence(cell: Record, name: str) -> str:
    return words.HIDDEN if name in QUANTILES and cell.get(name) is None else absence(cell, name)


def _value(cell: Record, name: str, places: int) -> str:
    if reason := _absence(cell, name):
        return reason
    ends = cell.get(f"{name}_interval")
    reach = f" ± {max(abs(end - cell[name]) for end in ends):,.{places}f}" if ends else ""
    return with_minus(f"{cell[name]:z,.{places}f}{reach}")


def _count(cell: Record) -> str:
    share = "" if absence(cell, "share") else f" ({cell['share']:.1%})"
    return _value(cell, "patients", 0) + share
