import tomllib

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records.tabular import ITEMS

import confide
from confide.cli import main
from confide.data.loading import load_records
from confide.study import parse_study

WORDS = ["Not at all", "Several days", "More than half the days", "Nearly every day"]


@pytest.fixture(scope="module")
def clinic():
    """Synthetic: 200 people with two visits each."""
    random = np.random.default_rng(0)
    mood = random.normal(size=400)
    items = {name: np.clip(np.round(1 + mood + random.normal(0, 0.7, 400)), 0, 3) for name in ITEMS}
    total = sum(items.values())
    return pl.DataFrame(
        {
            "row": np.arange(400),
            "Patient ID": [f"P{at // 2:04}" for at in range(400)],
            "Full name": [f"Name{at // 2}" for at in range(400)],
            "Hospital": ["North", "South"] * 200,
            "seen": ["2024-01-13", "2024-02-14"] * 200,
            "age": [103, *random.integers(21, 68, 399)],
            "weight": [-99.0, 999, 187.3, *random.normal(75, 10, 397).round(1)],
            "smokes": [7, 9, *random.integers(1, 3, 398)],
            # Twelve rows, and only six people.
            "job": ["Astronaut"] * 12 + ["Refused"] * 2 + ['Says "no"', "Clerk"] * 193,
            **items,
            "sum": total,
            "band": np.array(["low", "mid", "high", "top"])[np.digitize(total, [5, 10, 18])],
            "treated": np.where(total >= 10, "Yes", "No"),
            "dose": np.where(total >= 10, random.integers(10, 40, 400), np.nan),
        }
    )


def drafted(source, outcome):
    return parse_study(tomllib.loads(confide.init(source, outcome)))


@pytest.mark.parametrize("outcome", ["sum", "PHQ3", "phq9", "treated"])
def test_a_draft_loads_its_own_file_with_the_right_cases(clinic, outcome):
    records = load_records(drafted(clinic, outcome), clinic).records
    assert records.patients.n_unique() == 200
    assert records.targets[:, 0].tolist() == (clinic["sum"] >= 10).to_list()


def test_identifiers_sites_and_restatements_are_no_features(clinic):
    assert list(drafted(clinic.drop("treated"), "sum").features) == ["age", "weight", "smokes", "job"]


def test_sentinel_codes_are_missing_and_stay_out_of_the_range(clinic):
    features = drafted(clinic, "sum").features
    assert (features["weight"].missing, features["weight"].range) == ((-99, 999), (40, 200))
    assert (features["smokes"].missing, features["smokes"].levels) == ((7, 9), (1, 2))
    assert (features["job"].missing, features["job"].levels) == (("refused",), ("Clerk", 'Says "no"'))


def test_a_draft_holds_no_value_of_a_few_people(clinic):
    draft = confide.init(clinic, "sum")
    assert not [
        value for value in ("103", "187", "Astronaut", "P00", "Name1", "2024", "North") if value in draft
    ]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e4]), st.sampled_from([-50, 100, 120, 1000]))
def test_a_range_holds_every_value_and_ends_on_nobodys(seed, scale, extreme):
    values = scale * np.array([extreme, *np.random.default_rng(seed).uniform(10, 70, 59).round(1)])
    frame = pl.DataFrame({"x": values, "case": [0, 1] * 30})
    low, high = drafted(frame, "case").features["x"].range
    assert low < values.min() and values.max() < high


def test_items_are_spotted_as_words_or_stored_from_one(clinic):
    worded = clinic.with_columns(pl.col(ITEMS).replace_strict(range(4), WORDS))
    for frame in (worded, clinic.with_columns(pl.col(ITEMS) + 1)):
        targets = load_records(drafted(frame, "phq1"), frame).records.targets
        assert targets[:, 0].tolist() == (clinic["sum"] >= 10).to_list()


def test_a_folder_is_joined_on_the_column_that_it_finds(clinic, tmp_path):
    clinic.select("Patient ID", "sum").write_csv(tmp_path / "visits.csv")
    clinic.select("Patient ID", "age").gather_every(2).write_parquet(tmp_path / "people.parquet")
    assert len(load_records(drafted(tmp_path, "sum"), tmp_path).records) == 400


def test_too_few_people_give_no_draft(clinic):
    with pytest.raises(confide.ConfideError, match="single people"):
        confide.init(clinic.head(12), "treated")


def test_the_command_prints_or_writes_and_never_overwrites(clinic, tmp_path, capsys):
    clinic.write_csv(data := tmp_path / "clinic.csv")
    command, out = ["init", str(data), "--outcome", "sum"], tmp_path / "study.toml"
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert main([*command, "--out", str(out)]) == 0 and out.read_text() == printed
    out.write_text("mine")
    assert main([*command, "--out", str(out)]) == 2 and out.read_text() == "mine"
    assert main([*command[:3], "summ"]) == 2 and "Did you mean `sum`?" in capsys.readouterr().err


def test_words_among_numbers_leave_the_draft_usable(clinic):
    frame = clinic.select("sum", "age").with_columns(
        children=pl.Series(["0", "1.0"] * 194 + ["3 or more"] * 11 + ["`"]),
        height=pl.Series(["SMITH-1970", *map(str, range(1, 400))]),
    )
    study = drafted(frame, "sum")
    assert list(study.features) == ["age", "children"]
    assert np.nansum(load_records(study, frame).records.features[:, 1]) == 194 + 2 * 11
