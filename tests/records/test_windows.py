from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import confide
from confide.data.loading import load_records
from confide.errors import ConfideError
from confide.kernel.patients.parts import split
from confide.study import parse_study

NAN = float("nan")
DAYS = "id,date,steps,sleep\n" + "".join(f"a,2024-03-{day},{day},7\n" for day in (11, 12, 14, 15, 16))


def study(own=None, **windows):
    features = {"steps": {"range": [0, 100]}, "sleep": {"range": [0, 24]}}
    return parse_study(
        {
            "name": "days",
            "data": {"patient": "id"},
            "windows": {"days": 3, "features": features, **windows},
            "outcomes": {"low": {"column": "score", "cutoff": 10}},
            "privacy": {"epsilon": 8},
            **({"features": own} if own else {}),
        }
    )


@pytest.fixture
def load(tmp_path):
    def loaded(study, outcomes=True, **files):
        for name, text in ({"days": DAYS} | files).items():
            (tmp_path / f"{name}.{'toml' if name == 'mapping' else 'csv'}").write_text(text)
        return load_records(study, tmp_path, outcomes=outcomes)

    return loaded


def steps(loaded):
    return np.nan_to_num(loaded.records.arrays["days"][:][:, :, 0]).tolist()


def form_on(day):
    return f'id,date,score\na,"{day}",12\n'


def test_a_form_gets_its_day_and_those_before_with_gaps_masked(load):
    loaded = load(
        study(), forms="id,date,score\na,2024-03-16,12\na,2024-03-14,3\na,2024-03-11,3\na,2024-03-15,\n"
    )
    assert steps(loaded) == [[14, 15, 16], [12, 0, 14]]
    assert np.allclose(loaded.records.features, [[15, np.std([14, 15, 16]), 7, 0], [13, 1, 7, 0]])
    assert loaded.records.targets.tolist() == [[1], [0]]
    assert "1 form of 3 left out, for lack of 2 of the last 3 days" in loaded.notes


def test_gaps_can_drop_the_sample(load):
    days = DAYS + "a,2024-03-17,17,\n"
    forms = "id,date,score\na,2024-03-14,3\na,2024-03-16,12\na,2024-03-17,3\n"
    assert steps(load(study(gaps="drop"), days=days, forms=forms)) == [[14, 15, 16]]


ROWS = st.dictionaries(
    st.tuples(st.sampled_from("ab"), st.integers(0, 12)),
    st.tuples(*[st.none() | st.integers(0, 24)] * 4),
    max_size=26,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ROWS, ROWS, st.integers(0, 12), st.integers(1, 6), st.randoms())
def test_no_later_day_and_no_other_person_reaches_a_sample(rows, others, day, length, random):
    def sample(rows):
        rows = rows | {("a", day): (1, 2, None, 3)}
        table = [(id, date(2024, 3, 25) + timedelta(at), *values) for (id, at), values in rows.items()]
        random.shuffle(table)
        table.sort(key=lambda row: row[:2] != ("a", date(2024, 3, 25) + timedelta(day)))
        frame = pl.DataFrame(table, ["id", "date", "steps", "sleep", "weight", "score"], orient="row")
        records = load_records(study({"weight": {"range": [0, 24]}}, days=length, min_days=1), frame).records
        return records.features[0].tobytes(), records.arrays["days"][0].tobytes()

    def known(key):
        return key[0] == "a" and key[1] <= day

    changed = {key: row for key, row in rows.items() if known(key)}
    assert sample(rows) == sample(changed | {key: row for key, row in others.items() if not known(key)})


def test_tables_may_divide_the_data_in_any_way(load):
    loaded = load(
        study({"sex": {"levels": ["f", "m"]}}, form_date="sent"),
        days="id,date,steps\na,2024-03-14,14\na,2024-03-15,15\na,2024-03-15,15\n",
        later="ID,Date,steps\na,16.03.2024,16\n",
        sleep="id,date,sleep\na,2024-03-15,6\n",
        people="id,sex\nb,f\na,m\n",
        forms="id,sent,score\na,2024-03-16 08:00,12\na,2024-03-16 20:00,2\n",
    )
    assert steps(loaded) == [[14, 15, 16]] * 2
    assert np.array_equal(loaded.records.features[0, [0, 3, 4]], [1, 6, NAN], equal_nan=True)
    assert loaded.records.targets.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("spelling", "zone"),
    [
        ("15/03/2024", None),
        ("March 15, 2024 11:30 PM", None),
        ("2024-03-15T23:30:00-04:00", None),
        ("2024-03-15T00:00:00Z", None),
        ("2024-03-15T00:00:00Z", "America/New_York"),
        ("2024-03-16T03:30:00Z", "America/New_York"),
        ("2024-03-14T22:30:00+00:00", "Europe/Athens"),
        ("1710559800", "America/New_York"),
        ("1710559800000", "America/New_York"),
    ],
)
def test_a_form_falls_on_the_persons_own_day(load, spelling, zone):
    assert steps(load(study(time_zone=zone), forms=form_on(spelling))) == [[0, 14, 15]]


def test_a_sites_mapping_gives_its_own_zone_and_names(load):
    mapping = (
        'time_zone = "America/New_York"\n[columns]\ndate.column = ["date", "when"]\nsteps.multiply = 2\n'
    )
    forms = "id,when,score\na,2024-03-16T03:30Z,12\n"
    assert steps(load(study(time_zone="Asia/Tokyo"), forms=forms, mapping=mapping)) == [[0, 28, 30]]


def test_a_frames_own_time_zone_is_kept():
    when = pl.Series([datetime(2024, 3, 15, 23, 30)]).dt.replace_time_zone("America/New_York")
    frame = pl.DataFrame({"id": "a", "date": when, "steps": 1, "sleep": 1})
    assert load_records(study(days=1), frame, outcomes=False).days["day"].to_list() == [date(2024, 3, 15)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"forms": form_on("2024-03-16T03:30:00Z")}, "row 2.*UTC may fall on another day"),
        ({"forms": form_on("03/04/2024")}, "day or the month first"),
        ({"forms": form_on("2024-02-30")}, "not a date"),
        ({"forms": form_on("")}, "row 2 has a blank. Fill in the date"),
        ({"forms": form_on("2020-01-01")}, "no form has 2 of the last 3 days"),
        ({"forms": "id,date,score\na,2024-03-15,\n"}, "no row has an outcome"),
        ({"forms": "id,score\na,12\n"}, "no column `date`, which dates its forms"),
        ({"forms": "id,date\na,2024-03-15\n"}, "no column `score`"),
        ({"forms": form_on("2024-03-15"), "days": DAYS + "a,2024-03-14,9,7\n"}, "row 4.*row 7: two values"),
    ],
)
def test_what_is_ambiguous_or_absent_is_refused_by_name(load, files, message):
    with pytest.raises(ConfideError, match=message):
        load(study(), **files)


def test_the_study_survives_its_own_canonical_form():
    assert list(parse_study(study().model_dump(exclude_defaults=True)).features) == list(study().features)
    with pytest.raises(ConfideError, match="already a statistic"):
        study({"steps_mean": {"range": [0, 1]}})


def test_a_persons_windows_stay_on_one_side_of_the_split(tmp_path):
    sensing = confide.study.load_study("examples/sensing.toml")
    records = load_records(sensing, confide.synthetic_cohort(tmp_path, people=40)).records
    parts = split(sensing, records, bytes(32)).values()
    assert sum(part.patients for part in parts) == 40
    assert sum(len(part.patient) for part in parts) == len(records) > 120


def test_predict_scores_every_day_without_forms(tmp_path):
    folder = confide.synthetic_cohort(tmp_path / "synthetic", people=30, days=12)
    result = confide.simulate("examples/sensing.toml", folder, site_column="site", seed=0)
    days = pl.read_csv(folder / "synthetic-days.csv", try_parse_dates=True)
    predicted = result.predict(days)
    assert predicted.columns == ["person", "date", "depression", "anxiety", "stress"]
    assert predicted[:, :2].equals(days[:, :2])
    assert predicted.filter(pl.col("date") < date(2024, 1, 3))["stress"].is_null().all()
    assert predicted.filter(pl.col("date") > date(2024, 1, 4))["stress"].is_between(0, 1).all()
    assert predicted.equals(result.predict(folder))
