"""The site alone decides who is one person."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records.tabular import refusal, study, write
from support import brains, cohorts

import confide
from confide.cli import main
from confide.data.loaded import summarise
from confide.data.loading import load_records
from confide.errors import ConfideError
from confide.kernel.patients.identifiers import canonical_form
from confide.study import parse_study

AGE = {"age": {"range": [18, 85]}}
# `id` numbers the rows, and `mrn` names three people.
VISITS = "id,mrn,age,ward,score\n" + "".join(f"{row},M{row % 3},40,w{row},3\n" for row in range(12))
BY_MRN = 'columns.id.column = "mrn"\n'
IDENTIFIERS = st.text("007.,eE+ aAßİΣ７\u00a0\u200b\u0308", max_size=8)


def plainly(*cells):
    return canonical_form(pl.Series(cells, dtype=pl.String)).to_list()


def counted(of_study, source, **options):
    found = summarise(of_study, load_records(of_study, source, **options))
    return found["patients"], found["patient_column"]


@pytest.mark.parametrize(
    "spellings",
    [
        ["7", "0000007", "7.0", "007,00", " 7", "７", "0 07", "7e+00", "7.000", "+7", "+07.0"],
        ["STRASSE1", "straße1", "STRAẞE 1"],
        ["ΝΙΚΟΣ Π1", "νικοςπ1", "νικοσπ1"],
        ["möller 1", "MÖLLER1", "Mo\u0308ller\u00a01", "\u200bmöller1"],
    ],
)
def test_every_spelling_of_an_identifier_is_one_patient(spellings):
    frame = pl.DataFrame({"id": [*spellings, "70", "7.1", "07a"], "age": 40, "score": 1})
    loaded = load_records(study(AGE), frame)
    assert len(set(plainly(*spellings))) == 1
    assert len(set(loaded.records.persons()[: len(spellings)])) == 1
    assert summarise(study(AGE), loaded)["patients"] == 4


@settings(max_examples=300)
@given(IDENTIFIERS, st.lists(IDENTIFIERS, max_size=3))
def test_the_canonical_form_follows_from_one_cell_and_is_final(cell, others):
    (alone,) = plainly(cell)
    assert plainly(cell, *others)[0] == alone
    assert plainly(alone) == [alone]


def test_canonical_forms_stay_as_they_are():
    stored = ["7", "0", "007a", "p-17", "strasse", "1.10", "7,000", "+7a", "1e5", "12345678901234567890123"]
    assert plainly(*stored) == stored
    assert plainly("ΝΙΚΟΣ Π1", "νικοςπ1") == ["νικοσπ1"] * 2


def test_tables_join_on_the_canonical_form(tmp_path):
    write(tmp_path / "a.csv", "id,age\n007,30\nP 1,40\n")
    write(tmp_path / "b.csv", "id,score\np1,3\n7.0,12\n07,1\n")
    records = load_records(study(AGE), tmp_path).records
    assert records.patients.to_list() == ["p1", "7", "07"]
    assert records.features[:, 0].tolist() == [40, 30, 30]


def test_days_forms_codes_notes_and_scans_find_their_person_in_any_spelling(tmp_path):
    write(tmp_path / "w/days.csv", "id,date,steps\n007,2024-03-01,10\n7,2024-03-02,30\n")
    write(tmp_path / "w/forms.csv", "id,date,ill\n07,2024-03-02,1\n")
    daily = cohorts.study(features={}, windows={"days": 2, "features": {"steps": {"range": [0, 99]}}})
    assert load_records(daily, tmp_path / "w").records.features.tolist() == [[20, 10]]

    write(tmp_path / "c/codes.csv", "id,code\n007,F32\n7,F41\n")
    write(tmp_path / "c/people.csv", "id,ill\n07,1\n")
    coded = cohorts.study(features={code: {"column": "code", "has": code} for code in ("F32", "F41")})
    assert load_records(coded, tmp_path / "c").records.features.tolist() == [[1, 1]]

    write(tmp_path / "n/people.csv", "id,ill,seen\n7,1,2024-03-02 10:00\n")
    write(tmp_path / "n/notes/a.csv", "id,time,text\n007,2024-03-01 10:00,low\n")
    words = {"kind": "words", "column": "seen", "steps": 8, "notes": {"before": 7}}
    noted = load_records(cohorts.study(features={"f": words}), tmp_path / "n").records
    assert noted.arrays["f"].blank_rows() == 0

    (scans := tmp_path / "s").mkdir()
    expected = load_records(brains.experts_study(), brains.write_series(scans, 2, "one")).records.features
    write(scans / "people.csv", "id,one\nONE0,1\nsub-One1,0\n")
    assert np.array_equal(load_records(brains.experts_study(), scans).records.features, expected)


def test_raw_logs_give_one_person_one_row_a_day(tmp_path):
    write(tmp_path / "meals.csv", "person,time\n007,2024-03-01 08:00\n7,2024-03-01 13:00\n")
    write(tmp_path / "steps.csv", "person,time,steps\n07,2024-03-01 09:00,5\n")
    assert confide.daily(tmp_path).select("person", "meals", "steps").rows() == [("007", 2, 5)]


WARD = {"column": "ward", "levels": ["w0"], "other_levels": "missing"}


@pytest.mark.parametrize("patient", ["id", "ID", "Id"])
@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"features": {"id": WARD}},
        {"features": {"ID": WARD, "iD": WARD}},
        {"features": {"mrn": {"levels": ["M0"], "other_levels": "missing"}}},
        {"outcomes": {"iD": {"column": "score", "cutoff": 2}}},
        {"data": {"freesurfer": "iD"}},
    ],
)
def test_no_name_in_a_study_diverts_the_sites_patient_column(tmp_path, patient, tables):
    document = study(AGE).document() | tables
    chosen = parse_study(document | {"data": document["data"] | {"patient": patient}})
    data, mapping = write(tmp_path / "a.csv", VISITS), write(tmp_path / "m.toml", BY_MRN)
    assert counted(chosen, data, mapping=mapping) == (3, "mrn")
    assert load_records(chosen, data, mapping=mapping, site_column="iD").records.people.n_unique() == 3


def test_a_rule_for_a_feature_that_reads_the_patient_column_does_not_rename_it(tmp_path):
    mapping = write(tmp_path / "m.toml", 'columns.rest.column = "ward"')
    message = refusal(brains.experts_study(), write(tmp_path / "a.csv", VISITS), mapping=mapping)
    assert "columns.rest: this study reads it from the patient column" in message


@pytest.mark.parametrize("patient", ["id", "ID"])
def test_only_the_site_chooses_between_columns_that_differ_in_case(tmp_path, patient):
    data = write(tmp_path / "a.csv", VISITS.replace("mrn", "ID"))
    assert "2 columns are named" in refusal(study(AGE, patient=patient), data)
    mapping = write(tmp_path / "m.toml", 'columns.id.column = "ID"')
    assert counted(study(AGE, patient=patient), data, mapping=mapping) == (3, "ID")


def test_the_usual_mapping_follows_the_site_to_other_data(tmp_path):
    usual = write(tmp_path / "usual.toml", BY_MRN + "columns.age.add = 1")
    data, other = write(tmp_path / "march.csv", VISITS), write(tmp_path / "m.toml", "columns.age.add = 2")

    def read(**options):
        loaded = load_records(study(AGE), data, usual=usual, **options)
        return loaded.patient_column, loaded.records.features[0, 0]

    assert read() == ("mrn", 41)
    assert read(mapping=other) == ("mrn", 42)
    write(tmp_path / "march.mapping.toml", "columns.age.add = 3")
    assert read() == ("mrn", 43)
    assert read(mapping=write(other, 'columns.id.column = "ward"')) == ("ward", 40)
    write(data, VISITS.replace("mrn", "number"))
    with pytest.raises(ConfideError, match="no column `mrn` to read as `id`"):
        read()


def test_a_standing_mapping_may_have_rules_for_other_studies(tmp_path):
    data = write(tmp_path / "a.csv", VISITS)
    usual = write(tmp_path / "usual.toml", BY_MRN + "columns.weight.multiply = 2\ncolumns.agee.add = 1")
    notes = " ".join(load_records(study(AGE), data, usual=usual).notes)
    assert "columns.weight: not used" in notes and "Did you mean `age`?" in notes
    with pytest.raises(ConfideError, match="Did you mean `id`"):
        load_records(study(AGE), data, usual=write(usual, 'columns.idd.column = "mrn"'))


def test_check_names_the_patient_column(tmp_path, capsys):
    data = write(tmp_path / "a.csv", VISITS)
    write(tmp_path / "a.mapping.toml", BY_MRN)
    document = 'name = "a"\ndata.patient = "id"\nprivacy.epsilon = 1\nfeatures.age.range = [18, 85]\n'
    path = write(tmp_path / "s.toml", document + 'outcomes.low = { column = "score", cutoff = 2 }')
    main(["check", str(path), str(data)])
    assert "told apart by mrn" in capsys.readouterr().out
    assert counted(study(AGE, patient=None), pl.read_csv(data)) == (12, None)


def test_a_study_cannot_make_patients_of_one_persons_scans_or_files(tmp_path):
    write(tmp_path / "people.csv", "id,ill\na,1\n")
    write(tmp_path / "aseg.txt", "Measure:volume\tCSF\na\t900\na-again\t800\n")
    assert counted(cohorts.study(features={"CSF": {"range": [0, 999]}}), tmp_path)[0] == 1
    for name in ("a", "a-again"):
        write(tmp_path / f"minutes/{name}.csv", "timestamp,activity\n")
    moving = cohorts.study(features={}, actigraphy={"features": {"still": {"take": "zeros"}}})
    assert "no table beside it has the patient `a-again`" in refusal(moving, tmp_path)


@pytest.mark.parametrize(
    ("kind", "files", "cell"),
    [
        ({"kind": "words", "files": True}, {}, "people.csv"),
        ({"kind": "keys"}, {"logs/all.csv": "f,time,key\ns1,1,a\n"}, "logs/all.csv"),
    ],
)
def test_a_file_of_many_people_is_nobodys_own(tmp_path, kind, files, cell):
    for name, text in (files | {"people.csv": f"id,ill,f\nx,1,{cell}\ny,0,{'s1' * len(files)}\n"}).items():
        write(tmp_path / name, text)
    assert "holds many people's data" in refusal(cohorts.study(features={"f": kind}), tmp_path)


def test_a_session_in_json_is_found_in_any_spelling(tmp_path):
    write(tmp_path / "people.csv", "id,ill,f\na,1,7\n")
    write(tmp_path / "keys.json", json.dumps({"007": [{"time": 1, "key": "a"}, {"time": 99, "key": "b"}]}))
    records = load_records(cohorts.study(features={"f": {"kind": "keys", "fewest": 1}}), tmp_path).records
    assert records.arrays["f.letters"].blank_rows() == 0
