"""The baseline table, against Polars on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from support import bounds, cohorts

import confide
from confide.analyses.describe.analysis import Describe
from confide.analyses.describe.queries import GroupSums, Histograms
from confide.analyses.describe.table import QUANTILES, hidden_columns, suppressed, with_all
from confide.analyses.direct import directly
from confide.federation.steps import drive

SCORE = {"worry": {"column": "worry", "kind": "score", "range": [0, 21]}}
BANDS = {"band": {"column": "worry", "kind": "bands", "bands": [5, 10]}}
ILL = cohorts.DOCUMENT["outcomes"]


def study(**tables):
    return cohorts.study(**{"task": "describe", "outcomes": ILL | SCORE, "privacy": cohorts.EXACT, **tables})


def figures_of(values):
    quantiles = {name: values.quantile(share, "linear") for name, share in QUANTILES.items()}
    return {"mean": values.mean(), "sd": values.std(), **quantiles}


def test_an_exact_table_equals_that_of_the_pooled_rows(tmp_path):
    sites = cohorts.sites(3, 500)
    found, rows = confide.simulate(study(), sites, out=tmp_path / "out").metrics["baseline"], pl.concat(sites)
    for column, group in {"all": rows, "no": rows.filter(ill=0), "yes": rows.filter(ill=1)}.items():
        assert found["patients"][column]["patients"] == len(group)
        for name in ("age", "sleep", "worry"):
            cell, expected = found["variables"][name][column], figures_of(group[name])
            assert {key: cell[key] for key in expected} == pytest.approx(expected, abs=2e-6)
            assert cell["missing"]["patients"] == group[name].null_count()
        levels = found["variables"]["ward"][column]["levels"]
        assert {k: cell["patients"] for k, cell in levels.items()} == dict(
            group["ward"].value_counts().rows()
        )
    assert found["variables"]["worry"]["all"]["median"] == rows["worry"].median()
    assert f"{rows['age'].mean():.2f}" in (tmp_path / "out/report.html").read_text()


def test_a_patient_with_many_rows_counts_once_and_small_groups_are_hidden():
    sites = [table.with_columns(ill=0, ward=pl.lit("a")) for table in cohorts.sites(3, 30)]
    sites[0] = pl.concat(
        [sites[0], cohorts.cohort(2, 9, visits=30).with_columns(ill=1)], how="vertical_relaxed"
    )
    found = confide.simulate(study(outcomes=ILL), sites).metrics["baseline"]
    assert found["patients"]["all"]["patients"] == 92
    for cells in (found["patients"], found["variables"]["age"], found["variables"]["ward"]["all"]["levels"]):
        assert [name for name, cell in cells.items() if not cell.get("hidden")] in (["all"], [])


@pytest.mark.parametrize(("outcomes", "columns"), [(SCORE, 1), (BANDS, 4), (BANDS | ILL, 5)])
@pytest.mark.parametrize("privacy", [cohorts.EXACT, {"epsilon": 0.1}])
def test_any_kind_of_outcome_gives_a_report(tmp_path, outcomes, columns, privacy):
    result = confide.simulate(
        study(outcomes=outcomes, privacy=privacy), cohorts.sites(3, 40), out=tmp_path / "o"
    )
    assert len(result.metrics["baseline"]["patients"]) == columns
    assert "age, mean (SD)" in (tmp_path / "o/report.html").read_text()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(bounds.SEEDS)
def test_no_small_count_is_shown_or_follows_from_its_row_or_column(seed):
    random = np.random.default_rng(seed)
    groups = random.choice([0, 1, 4, 9, 10, 30, 200], random.integers(2, 5, 2)).astype(float)
    counts, unseen = with_all(groups), hidden_columns(groups.sum(axis=0), 10)
    hide = suppressed(counts, unseen, 10)
    assert hide[(counts > 0) & (counts < 10)].all()
    for cells, hidden in zip(groups, hide, strict=True):
        assert hidden[0] or not 0 < cells[hidden[1:]].sum() < 10
    for cells, hidden in zip(counts.T[~unseen], hide.T[~unseen], strict=True):
        assert not 0 < cells[hidden].sum() < 10


def test_noisy_ranges_cover_the_exact_figures():
    private, sites = study(outcomes=ILL, privacy={"epsilon": 1.0}), cohorts.sites(3, 1500)
    parts, ill = [cohorts.parts(private, table) for table in sites], pl.concat(sites).filter(ill=1)
    expected, covered = {name: figures_of(ill[name]) for name in ("age", "sleep")}, []
    for seed in range(100):
        plan, answer = directly(parts, seed)
        found = drive(Describe().run(plan), answer).metrics["baseline"]["variables"]
        ends = [
            (found[name]["yes"][f"{key}_interval"], value)
            for name, figures in expected.items()
            for key, value in figures.items()
        ]
        ends.append((found["ward"]["yes"]["levels"]["c"]["patients_interval"], len(ill.filter(ward="c"))))
        covered.append([low <= value <= high for (low, high), value in ends])
    print(f"coverage {np.mean(covered):.3f}, by figure {np.mean(covered, axis=0)}")
    assert np.mean(covered, axis=0).min() >= 0.89 and np.mean(covered) < 0.995


@settings(max_examples=60, derandomize=True, deadline=None)
@given(bounds.SEEDS)
def test_one_patient_moves_the_sums_by_at_most_their_bound(seed):
    random = np.random.default_rng(seed)
    private = study(outcomes=BANDS | SCORE | ILL if seed % 2 else SCORE, privacy={"epsilon": 1.0})
    part = bounds.hostile_part(private, random)
    edges = np.sort(random.choice([-1e6, -1, 0, 0.3, 1], (3, random.integers(5))))
    assert max(bounds.moved(query, part) for query in (GroupSums(), Histograms(edges=edges))) <= 1 + 1e-9
