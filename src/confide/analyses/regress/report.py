"""The write-up of a regression: its coefficients and, by site, their forest plots."""

import math
from collections.abc import Iterator

from typing_extensions import TypedDict

from confide.analyses.regress.settings import Regression
from confide.analyses.regress.terms import INTERCEPT, terms_of
from confide.report import words
from confide.report.blocks import Block, Figure, Figures, PageSection, PageTable, Paragraph, WriteUp
from confide.report.charts import ORANGE, Estimate, around, forest
from confide.report.facts import Facts, Record
from confide.report.words import listed, plain
from confide.study import Head, Study
from confide.wording import with_minus

_MOST_PLOTS = 10
_ERRORS = {
    "classical": "Each patient had one row, and standard errors are the model's own.",
    "clustered": "Where patients had several rows, standard errors are sandwich estimates clustered by patient.",
    "noisy": "Each patient counts once, shared among their rows, and rows with extreme features count less. "
    "Standard errors are sandwich estimates, clustered by patient, that count the privacy noise.",
}


class HeadFit(TypedDict, total=False):
    """Either `terms`, each with its estimate, standard error and interval, or the `reason` that there are none."""

    family: str
    patients: float
    terms: dict[str, Record]
    reason: str
    withheld: list[str]
    sites: dict[str, Record]


class Regressed(Facts):
    regression: dict[str, HeadFit]


def regression_write_up(study: Study, metrics: Regressed) -> WriteUp:
    terms = terms_of(study)
    effect = study.settings(Regression).effect or terms[0].feature
    shown = [term.name for term in terms if term.feature == effect][:_MOST_PLOTS]
    findings, tables, sections = [], [], []
    for number, head in enumerate(study.heads, 1):
        record, title = metrics["regression"][head.name], head.title
        blocks: list[Block] = []
        if "reason" in record:
            findings.append(f"{title}: no estimate, since {plain(record['reason'])}.")
            blocks.append(Paragraph(findings[-1], "warning"))
        else:
            findings += [f"{title}, {name}: {_finding(head, record['terms'][name])}" for name in shown]
            if withheld := record.get("withheld"):
                findings.append(f"{title}: {words.withholding(study, withheld)}")
            tables.append(_table(study, head, record))
            plots = [
                _forest(f"forest-{number}-{place}", head, record, name)
                for place, name in enumerate(shown, 1)
                if "sites" in record and "hidden" not in record["terms"][name]
            ]
            blocks += [tables[-1], *(Figures([plot]) for plot in plots)]
        for site, own in record.get("sites", {}).items():
            if "reason" in own:
                findings.append(f"{title}: {plain(site)} is left out, since {plain(own['reason'])}.")
                blocks.append(Paragraph(findings[-1], "warning"))
        sections.append(PageSection(title, blocks))
    sites, by_site = words.sites(metrics), study.settings(Regression).by_site
    where = f"at each of {sites}, and the estimates were pooled" if by_site else f"over {sites} together"
    outcomes = words.defined_outcomes(study)
    done = f"Regression of {outcomes} on {listed(study.features)} was fitted {where}."
    method = Paragraph(" ".join([done, *_methods(study, metrics)]), "paste")
    return WriteUp(done, findings, tables, "Regression", sections, [method], by_site=by_site)


def _methods(study: Study, metrics: Record) -> Iterator[str]:
    yield (
        "Scores were fitted by least squares and other outcomes by logistic regression, each on the rows that had "
        "it and every feature. Numbers were clipped to ranges declared beforehand."
    )
    fits = [fit for head in metrics["regression"].values() for fit in (head, *head.get("sites", {}).values())]
    used = {fit["standard_errors"] for fit in fits if "standard_errors" in fit}
    yield from (_ERRORS[kind] for kind in sorted(used - {"classical"} or used))
    if study.settings(Regression).by_site:
        yield "Each coefficient was pooled by random effects, with the variance between sites estimated by REML."
    yield "The p-values are two-sided, and not adjusted for multiple tests."


def _figure(value: float, term: Record, *, odds: bool = False) -> str:
    """To the second digit of its standard error."""
    if odds:
        return f"{math.exp(min(value, 700)):.{max(3, 1 - _order(term))}g}"
    return with_minus(f"{value:z,.{max(0, 1 - _order(term))}f}")


def _order(term: Record) -> int:
    return math.floor(math.log10(max(term["standard_error"], 1e-12)))


def _estimate(term: Record, *, odds: bool = False) -> str:
    value, low, high = (_figure(each, term, odds=odds) for each in (term["estimate"], *term["interval"]))
    return f"{value} ({low} to {high})"


def _p(term: Record) -> str:
    return "<0.001" if term["p"] < 0.001 else f"{term['p']:.3f}"


def _finding(head: Head, term: Record) -> str:
    if "hidden" in term:
        return f"{words.HIDDEN}."
    said = f"{'coefficient' if head.continuous else 'odds ratio'} {_estimate(term, odds=not head.continuous)}"
    said += f", p {_p(term)}" if term["p"] < 0.001 else f", p = {_p(term)}"
    if "cohens_d" in term:
        said += f"; Cohen's d {_estimate(term['cohens_d'])}"
    if "knapp_hartung" in term:
        cautious = _estimate(term["knapp_hartung"], odds=not head.continuous)
        said += f". Allowing for there being only {term['sites']:d} sites (Knapp–Hartung): {cautious}"
    return f"{said}."


def _table(study: Study, head: Head, record: Record) -> PageTable:
    headers = ["Term", "Coefficient (95% interval)", "SE", "p"]
    headers += ["Odds ratio"] * (not head.continuous) + ["τ", "I²"] * ("sites" in record)
    rows = []
    for name in (INTERCEPT, *(term.name for term in terms_of(study))):
        term = record["terms"][name]
        if "hidden" in term:
            rows.append([name, words.HIDDEN, *[""] * (len(headers) - 2)])
            continue
        row = [name, _estimate(term), _figure(term["standard_error"], term), _p(term)]
        row += [] if head.continuous else ["" if name == INTERCEPT else _estimate(term, odds=True)]
        row += [_figure(math.sqrt(term["tau2"]), term), f"{term['i2']:.0%}"] if "sites" in record else []
        rows.append(row)
    firsts = [f"{name}: {feature.levels[0]}" for name, feature in study.features.items() if feature.levels]
    against = f", and a level is compared with {listed(firsts)}" if firsts else ""
    caption = f"{head.title}, in {words.patients(study, record['patients'])}."
    return PageTable(f"{caption} A number's coefficient is for one of its units{against}.", headers, rows)


def _forest(file: str, head: Head, record: Record, name: str) -> Figure:
    """Of Cohen's d where there is one, and otherwise of the coefficient."""
    standardised = "cohens_d" in record["terms"][name]
    label = "Cohen's d" if standardised else "Coefficient" if head.continuous else "Log odds ratio"

    def row(title: str, fit: Record) -> Estimate:
        if "reason" in fit or "hidden" in fit["terms"][name]:
            return Estimate(title, "left out" if "reason" in fit else words.HIDDEN)
        term = fit["terms"][name]["cohens_d"] if standardised else fit["terms"][name]
        return Estimate(title, _estimate(term), term["estimate"], term["interval"])

    rows = [row(plain(site), fit) for site, fit in record["sites"].items()]
    rows.append(row("Random effects", record)._replace(colour=ORANGE))
    axis = around(label, [0, *(end for each in rows for end in each.interval)])
    caption = f"{label} for {name}, by site, with 95% intervals. A site too small to show is left out."
    return Figure(file, caption, forest(f"{head.name}: {name}", rows, axis, reference=0))
