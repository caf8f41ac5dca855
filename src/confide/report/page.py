"""The order of the report, and its sections about the study as a whole."""

from collections.abc import Iterator

from confide.analyses.accounts import account_of
from confide.analyses.compare.report import candidates_section
from confide.federation.disclosure import who_learns_what
from confide.learning.report import curves
from confide.learning.report.comparisons import site_models, yardsticks
from confide.learning.report.methods import forest_sentence, methods_paragraph
from confide.learning.report.performance import outcome_sections, undrawn
from confide.learning.report.together import together_sections
from confide.report import words
from confide.report.blocks import Block, Figure, Figures, Page, Section, Table, Text
from confide.report.charts import flow
from confide.report.words import Record, listed, plain
from confide.study import Study
from confide.wording import counted

_PARTS = {"train": "Training", "validation": "Validation", "test": "Test"}
_MOST_FEATURES = 100
_MOST_LEVELS = 12


def page_of(study: Study, metrics: Record) -> Page:
    if account := account_of(study, metrics):
        summary = [Text(account.done), *(Text(finding, "finding") for finding in account.findings)]
        sections = [
            Section("Summary", [*summary, Text(words.NOT_A_DIAGNOSIS)]),
            *account.sections,
            Section("Sites", list(_sites(metrics))),
            Section(
                "Privacy",
                [*map(Text, account.privacy)] or [*_privacy(study, metrics, by_site=account.by_site)],
            ),
            Section("Methods", [*account.methods, _predictors(study), _closing(study, applies=False)]),
        ]
        return _page(study, metrics, account.kind, sections)
    sections = [
        Section("Summary", list(_summary(study, metrics))),
        Section("Participants", list(_participants(study, metrics))),
        *outcome_sections(study, metrics),
        *together_sections(study, metrics),
    ]
    if "site_models" in metrics:
        sections.append(site_models(study, metrics["site_models"]))
    if "search" in metrics:
        sections.append(candidates_section(study, metrics["search"]))
    if "comparison" in metrics:
        sections.append(yardsticks(study, metrics["comparison"]))
    if "rounds" in metrics:
        sections.append(Section("Training", [_training(study, metrics)]))
    sections += [
        Section("Privacy", list(_privacy(study, metrics, by_site=study.reports_sites))),
        Section(
            "Methods", [Text(methods_paragraph(study, metrics), "paste"), _predictors(study), _closing(study)]
        ),
    ]
    kind = "Development and validation" if "rounds" in metrics else "External validation"
    return _page(study, metrics, f"{kind} of a prediction model", sections)


def _page(study: Study, metrics: Record, kind: str, sections: list[Section]) -> Page:
    facts = [
        kind,
        words.marked_sites(metrics),
        "exact study" if study.privacy.exact else words.budget(study),
    ]
    return Page(study.name, " · ".join(facts), words.warnings(study, metrics), sections)


def _summary(study: Study, metrics: Record) -> Iterator[Block]:
    yield Text(words.what_was_done(study, metrics))
    for finding in words.findings(study, metrics):
        yield Text(finding, "finding")
    counts = "the sampling of patients" + ("" if study.privacy.exact else " and the privacy noise")
    yield Text(f"Every interval is a 95% interval that counts {counts}. {words.NOT_A_DIAGNOSIS}")


def _participants(study: Study, metrics: Record) -> Iterator[Block]:
    parts = {
        title: metrics["participants"][name]
        for name, title in _PARTS.items()
        if name in metrics["participants"]
    }

    def count(counts: list[Record], *names: str) -> str:
        numbers = [part[name] for part in counts for name in names]
        total = sum(number or 0 for number in numbers)
        if unknown := numbers.count(None):
            return f"n = {total + unknown:,.0f} to {total + unknown * (study.privacy.min_group - 1):,.0f}"
        reach = 1.96 * (len(names) * sum(part["noise"] ** 2 for part in counts)) ** 0.5
        return f"n = {total:,.0f}" + (f" ± {reach:,.0f}" if reach else "")

    every = list(parts.values())
    chart = flow(
        (
            f"Patients at {words.sites(metrics)}",
            count(every, "patients", "without_outcome"),
        ),
        ("Excluded: no outcome recorded", count(every, "without_outcome")),
        [(title, count([part], "patients")) for title, part in parts.items()],
    )
    noise = "" if study.privacy.exact else " The counts carry privacy noise, whose 95% range follows the ±."
    yield Figures([Figure("participants", f"Flow of participants.{noise}", chart)])
    yield from _sites(metrics)


def _sites(metrics: Record) -> Iterator[Block]:
    yield Text(f"The sites: {'; '.join(map(plain, metrics['site_names']))}.")
    for site, reason in metrics.get("left_out", {}).items():
        yield Text(f"The study went on without {plain(site)}: {plain(reason)}.", "warning")
    if origin := metrics.get("transferred_from"):
        yield Text(
            f"Training began at the model of the study “{plain(origin['study'])}” (fingerprint "
            f"{plain(origin['fingerprint'])[:16]}), keeping {listed(origin['layers'])}. The two share "
            f"{counted(len(origin['features']), 'feature')}. If that model learned from these patients, "
            "the test figures flatter this one."
        )
    if origin := metrics.get("validated_model"):
        trainers = listed(origin["sites"] or ["other sites"])
        yield Text(
            f"The model comes from the study “{plain(origin['study'])}”, trained at {trainers}. "
            f"Its fingerprint is {plain(origin['fingerprint'])[:16]}."
        )


def _training(study: Study, metrics: Record) -> Block:
    if "forest" in metrics:
        return Text(forest_sentence(study, metrics))
    rounds, best = metrics["rounds"], metrics["best_round"]
    if any(figures["loss"] is None for figures in rounds):
        return Text(
            f"There were no validation patients, or too few, so the last of {counted(len(rounds), 'round')} was kept."
        )
    band = "" if study.privacy.exact else " The band is the 95% range of the privacy noise."
    rule = "lower" if study.privacy.exact else "lower by more than the noise could explain"
    captions = {
        "loss": f"Validation loss. Round {best:d}, in orange, was kept: the last, unless an earlier one is {rule}.",
        "accuracy": f"Validation accuracy, at a threshold of 50%.{band}",
    }
    charts = {name: curves.by_round(rounds, best, name) for name in captions}
    absent = {
        name: f"{undrawn(study, f'Validation {name} by round')} Round {best:d} was kept." for name in captions
    }
    return Figures(
        [Figure(name, (captions if chart else absent)[name], chart) for name, chart in charts.items()]
    )


def _privacy(study: Study, metrics: Record, *, by_site: bool) -> Iterator[Block]:
    yield Text(words.privacy(study))
    if study.privacy.exact:
        # A result that names no smallest group was not held to one.
        yield from map(Text, who_learns_what(study) if "min_group" in metrics.get("privacy", ()) else ())
    else:
        yield Text(
            "The bound is for one patient with all their records at a site, and covers the model and every figure "
            f"here{' but the comparison with pooling' if 'comparison' in metrics else ''}. It holds even if the hub, "
            f"the lead and {counted(study.privacy.colluding_sites, 'other site')} act together. It does not cover a "
            "site that poisons the model, a stolen site, a false roster, or the timing and size of messages. "
            "A person with records at several sites is bounded at each one separately."
        )
    if by_site or "site_models" in metrics:
        yield Text(
            "For the figures by site, the lead saw each site's own answer, as the sites' approvals said."
        )


def _predictors(study: Study) -> Table:
    rows = []
    for name, feature in list(study.read_features.items())[:_MOST_FEATURES]:
        levels = "; ".join(map(str, feature.levels[:_MOST_LEVELS])) + "; …" * (
            len(feature.levels) > _MOST_LEVELS
        )
        values = f"{feature.range[0]:g} to {feature.range[1]:g}" if feature.range else levels
        rows.append((name, " or ".join(feature.column) or name, values))
    for name, array in study.array_features.items():
        through = f", through the pretrained model {weights}" if (weights := array.pretrained()) else ""
        rows.append((name, " or ".join(array.columns(name)), f"of the kind {array.kind}{through}"))
    more = " The others are in model.json." if len(study.read_features) > _MOST_FEATURES else ""
    return Table(
        f"Predictors, as the study declares them.{more}", ("Predictor", "Column", "Range or levels"), rows, 3
    )


def _closing(study: Study, *, applies: bool = True) -> Text:
    model = ", and “confide predict” applies the model" if applies else ""
    return Text(
        "Aims, setting, ethics, funding and interpretation are the authors' to write. The numbers are in "
        f"metrics.json, the figures in figures/{model}. "
        f"Study digest: {study.digest[:16]}.",
        "aside",
    )
