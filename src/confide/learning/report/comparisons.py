"""The federated model beside others: the sites' own, and a simulation's yardsticks."""

from collections.abc import Iterator

from confide.learning.report.performance import file_name, headline
from confide.report.blocks import Block, Figure, Figures, Section, Table, Text
from confide.report.charts import BLUE, GREY, ORANGE, Estimate, around, forest
from confide.report.words import UNDEFINED, WITHOUT_PRIVACY, Record, estimate, head_title, plain
from confide.study import Study

_SITES_ACROSS = 4


def site_models(study: Study, tables: Record) -> Section:
    blocks: list[Block] = [
        Text(
            "Each site trained a model on its own training patients, under the same budget, and every model was "
            "scored on each site's test patients. A site alone bears all the noise that the consortium shares. "
            f"A site that dropped out, or seemed to have under {study.privacy.min_group} training patients, has no "
            "model. In an exact study nor has one with as few events, or one whose model would give away such a site."
        )
    ]
    for head in study.heads:
        (name, title), table = headline(head), tables[head.name]
        models = {"Federated": table["federated"]}
        models |= {f"{plain(site)} alone": row for site, row in table["own"].items()}
        columns = {"All sites": [model["all_sites"] for model in models.values()]}
        for site in table["federated"]["sites"]:
            columns[f"At {plain(site)}"] = [model["sites"][site] for model in models.values()]
        written = {
            site: [estimate(record, name, head) for record in records] for site, records in columns.items()
        }
        sites = list(written)
        for first in range(0, len(sites), _SITES_ACROSS):
            some = sites[first : first + _SITES_ACROSS]
            rows = list(zip(models, *(written[site] for site in some), strict=True))
            caption = f"{title} for {head_title(study, head)} of each model (rows) at each site (columns)"
            blocks.append(
                Table(
                    caption + (", continued." if first else ", with 95% intervals."), ("Model", *some), rows
                )
            )
    return Section("Every site's model at every site", blocks)


def yardsticks(study: Study, comparison: Record) -> Section:
    warning = (
        f"{WITHOUT_PRIVACY} This section is outside the guarantee: remove it before sharing real results."
    )
    return Section(
        "Against pooling, and each site alone", [Text(warning, "warning"), *_yardsticks(study, comparison)]
    )


def _yardsticks(study: Study, comparison: Record) -> Iterator[Block]:
    for index, head in enumerate(study.heads):
        found, title = comparison[head.name], headline(head)[1]
        models = [
            ("This study's model", found["federated"], BLUE),
            ("All records pooled", found["pooled"], ORANGE),
            *((f"{plain(site)} alone", value, GREY) for site, value in found["sites"].items()),
        ]
        rows = [
            Estimate(label, UNDEFINED if value is None else f"{value:.3f}", value, (), colour)
            for label, value, colour in models
        ]
        if values := [row.value for row in rows if row.value is not None]:
            caption = (
                f"{title} for {head_title(study, head)} on the test patients of all sites, free of noise. "
                "The pooled model and the sites' own were trained with no privacy."
            )
            chart = forest(f"{title} of each model", rows, around(title, values), found["federated"])
            yield Figures([Figure(f"{file_name(head.name, index)}-comparison", caption, chart)])
