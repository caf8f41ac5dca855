"""Figures by subgroup and by site."""

from collections.abc import Mapping, Sequence

import numpy as np

from confide.methods.steps import Ask, Plan, Steps
from confide.methods.tallying import Design
from confide.methods.totals import readings
from confide.queries.tally import SubgroupTally, Tally
from confide.results.metrics.evidence import Evidence, Reading, combined, summed
from confide.results.metrics.heads import head_figures
from confide.results.metrics.intervals import OTHERS, SMALLEST_GROUP, Figures, hidden

# By group, a reading for each column.
Groups = Mapping[str, Sequence[Reading]]


def ask_sites(plan: Plan, phase: str, design: Design, seen: list[Evidence] | None) -> Steps[Groups]:
    """The answer of each site that is still there."""
    query, sites = _tally(design, seen, Tally), {}
    for site in plan.sites:
        total = yield Ask(phase, query, site)
        if total.sites:
            (sites[site],) = readings(query, plan.study, total)
    return sites


def by_subgroup(plan: Plan, design: Design, seen: list[Evidence]) -> Steps[list[Figures]]:
    """For each column, the figures by feature and level."""
    study, query = plan.study, _tally(design, seen, SubgroupTally)
    total = yield Ask("test subgroups", query)
    groups = iter(readings(query, study, total))
    tables = {}
    for name in study.report.subgroups:
        levels = {str(level): next(groups) for level in study.features[name].levels}
        tables[name] = by_group(design, levels, blanks=next(groups))
    return [dict(zip(tables, column, strict=True)) for column in zip(*tables.values(), strict=True)]


def by_group(design: Design, groups: Groups, blanks: Sequence[Reading] = ()) -> list[Figures]:
    """For each column, the figures of each group. `blanks` are the patients who are in none.

    The groups that an exact study hides are shown together, since subtraction would give that row anyway.
    """
    columns = []
    for column in range(len(design.heads)):
        found = {name: group[column] for name, group in groups.items()}
        others, small = list(blanks[column : column + 1]), np.zeros(len(found), bool)
        if design.study.privacy.exact:
            patients = np.array([reading.patients for reading in found.values()], float)
            small = hidden(patients, sum(reading.patients or 0 for reading in others))
        rows: Figures = {}
        for (name, reading), hide in zip(found.items(), small, strict=True):
            rows[name] = {"hidden": True} if hide else row(design, column, [reading])
            others += [reading] if hide else []
        if small.any() and (summed(others).patients or 0) >= SMALLEST_GROUP:
            rows.setdefault(OTHERS, row(design, column, others))
        columns.append(rows)
    return columns


def row(design: Design, column: int, groups: Sequence[Reading]) -> Figures:
    """The figures of these groups as one."""
    return head_figures(design.heads[column], design.bins[column], combined([summed(groups)]), curves=False)


def _tally(design: Design, seen: list[Evidence] | None, kind: type[Tally]) -> Tally:
    return design.tally(binary=(0.25, 0, 0.75), score=(0.02, 0.98), seen=seen, kind=kind)
