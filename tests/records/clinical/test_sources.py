import gzip
import shutil
import sys
import traceback
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import psycopg
import pytest
from records.clinical.hospital import (
    CODE,
    PASSWORD,
    Event,
    Person,
    expected,
    fhir,
    omop,
    patient,
    people,
    rows,
    study,
    write_csv,
    write_duckdb,
    write_fhir,
    write_postgres,
)

from confide.data.clinical import databases, table_files
from confide.data.loaded import summarise
from confide.data.loading import load_records
from confide.errors import ConfideError
from confide.study import load_study

HOSPITAL = people()
TABLES, EXPECTED = omop(HOSPITAL), [pytest.approx(row) for row in expected(HOSPITAL)]
SHOUTED = {name.upper(): table.rename(str.upper) for name, table in TABLES.items()}
VOCABULARY = {name: TABLES[name] for name in ("concept", "concept_ancestor")}
CLINICAL = {name: table for name, table in TABLES.items() if name not in VOCABULARY}
BY_DESCENT = study(cohort={"entry": 101, "exclude": CODE["bipolar"], "prior_days": 30, "descendants": True})


def athena(folder):
    write_csv(
        folder, {name.upper(): t for name, t in VOCABULARY.items()}, separator="\t", quote_style="never"
    )


def zipped(folder):
    write_csv(folder / "export", SHOUTED)
    athena(folder / "export")
    (folder / "export/._PERSON.csv").write_bytes(b"\0\5")
    return shutil.make_archive(folder.with_name(f"{folder.name}-zip"), "zip", folder)


def parquet_in_parts(folder):
    for name, table in TABLES.items():
        (folder / name).mkdir()
        stamped = table.cast({pl.Date: pl.Datetime, pl.Int64: pl.Decimal(20, 3)})
        stamped[:4].write_parquet(folder / name / "part-0.snappy.parquet")
        stamped[4:].write_parquet(folder / name / "part-1.snappy.parquet")
    return folder


def gzipped(folder):
    for path in list(folder.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


def fhir_with_vocabulary(folder):
    athena(write_fhir(folder, fhir(HOSPITAL)))
    return folder


def test_the_fixture_reaches_every_kind_of_row():
    table = pl.DataFrame(expected(HOSPITAL))
    assert 15 < len(table) < len(HOSPITAL)
    assert set(table["bipolar"]) == {0, 1, None}
    assert all(table[name].n_unique() > 1 for name in table.columns)


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda folder: write_csv(folder, TABLES), id="csv"),
        pytest.param(lambda folder: gzipped(write_csv(folder, TABLES)), id="gzipped csv"),
        pytest.param(lambda folder: write_duckdb(folder / "cdm.duckdb", SHOUTED), id="duckdb"),
        pytest.param(lambda folder: gzipped(fhir_with_vocabulary(folder)), id="gzipped fhir"),
        zipped,
        pytest.param(lambda folder: write_duckdb(folder / "cdm.db", TABLES).parent, id="alone in a folder"),
        parquet_in_parts,
        fhir_with_vocabulary,
    ],
)
def test_every_source_gives_the_same_rows(tmp_path, write):
    source = write(tmp_path)
    assert rows(source) == EXPECTED
    assert rows(source, BY_DESCENT) == EXPECTED


def test_postgres_gives_the_same_rows_from_oddly_named_schemas(postgres):
    write_postgres(postgres, {name: SHOUTED[name] for name in map(str.upper, CLINICAL)}, 'c"dm; 100%s $1')
    write_postgres(postgres, VOCABULARY, "vocabulary")
    assert rows(postgres) == EXPECTED
    assert rows(postgres, BY_DESCENT) == EXPECTED


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y",
        "%-m/%-d/%Y 11:30 PM",
        "%d.%m.%Y",
        "%Y%m%d",
        "%d-%b-%Y",
        "%d%b%Y:00:00:00",
        "%B %-d, %Y",
        "%FT23:00:00-08:00",
    ],
)
def test_usual_spellings_of_dates_and_numbers_give_the_same_rows(tmp_path, spelling):
    options = {"date_format": spelling, "separator": ";", "decimal_comma": True, "include_bom": True}
    floats = {name: table.cast({pl.Int64: pl.Float64}) for name, table in TABLES.items()}
    assert rows(write_csv(tmp_path, floats, null_value="NULL", **options)) == EXPECTED


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        ("measurement_date", "03/04/2020", "day or the month first"),
        ("measurement_date", "03/04/20", "four-digit year"),
        ("measurement_date", "2020-02-30", "not a date"),
        ("value_as_number", "1,234", "decimals or thousands"),
        ("value_as_number", "heavy", "Expected a number"),
        ("measurement_concept_id", "4.35E+07", "Expected a concept id"),
    ],
)
def test_an_unclear_value_is_refused(tmp_path, column, text, message):
    tables = TABLES | {"measurement": TABLES["measurement"].with_columns(pl.lit(text).alias(column))}
    with pytest.raises(ConfideError, match=rf"measurement\.csv.*{column}.*{message}"):
        rows(write_csv(tmp_path, tables))


@pytest.mark.parametrize(
    "table", ["person", "observation_period", "measurement", "concept", "concept_ancestor"]
)
def test_a_lacking_table_is_never_read_as_no_record(tmp_path, table):
    with pytest.raises(ConfideError, match=f"`{table}`"):
        rows(write_csv(tmp_path, {name: t for name, t in TABLES.items() if name != table}), BY_DESCENT)


def test_two_exports_in_one_folder_are_refused(tmp_path):
    write_csv(tmp_path / "2023", TABLES)
    write_csv(tmp_path / "2024", TABLES)
    with pytest.raises(ConfideError, match="Keep one"):
        rows(tmp_path)


def test_a_source_code_matches_and_a_bound_is_not_a_value(tmp_path):
    tables = omop({"1": patient(Event(-1, "anxiety"), Event(-1, "weight", 70, "kg"))})
    icd = pl.col("condition_concept_id").replace_strict({104: 110}, default=0)
    tables["condition_occurrence"] = tables["condition_occurrence"].with_columns(
        condition_source_concept_id=icd
    )
    tables["measurement"] = tables["measurement"].with_columns(operator_concept_id=4171756)
    assert rows(write_csv(tmp_path, tables))[0]["weight"] is None
    assert rows(tmp_path, study(features={"f": {"concepts": "icd10cm:F411"}}))[0]["f"] == 1


def test_two_schemas_in_postgres_need_a_choice(postgres):
    write_postgres(postgres, TABLES, "real")
    write_postgres(postgres, omop({"1": patient()}), "practice")
    with pytest.raises(ConfideError, match="search_path"):
        rows(postgres)
    assert rows(f"{postgres}?options=-csearch_path%3Dreal") == EXPECTED


def test_postgres_sends_only_the_cohort_and_takes_codes_as_values(postgres, monkeypatch):
    outsiders = {str(n): Person([Event(-1, "phq9", 3)]) for n in range(2, 99)}
    write_postgres(postgres, omop({"1": patient(Event(-1, "phq9", 5))} | outsiders))
    sent, fetch = [], databases._fetched
    monkeypatch.setattr(databases, "_fetched", lambda *cursor: sent.append(fetch(*cursor)) or sent[-1])
    feature = {"concepts": [CODE["phq9"], "LOINC:x'); DROP TABLE person; --"]}
    assert rows(postgres, study(features={"f": feature}))[0]["f"] == 1
    assert {name for table in sent if "person_id" in table for name in table["person_id"]} == {"1"}


def test_postgres_is_read_only(postgres):
    write_postgres(postgres, TABLES)
    with psycopg.connect(postgres) as connection:
        connection.execute("CREATE SEQUENCE reads; ALTER TABLE person RENAME TO kept")
        connection.execute("CREATE VIEW person AS SELECT * FROM kept WHERE nextval('reads') > 0")
    with pytest.raises(ConfideError, match="read-only"):
        rows(postgres)


@pytest.mark.parametrize(
    "password", [PASSWORD, f"{PASSWORD}x", f"a@{PASSWORD}", f"a/{PASSWORD}", f"%zz{PASSWORD}"]
)
def test_no_message_shows_a_password(postgres, password):
    with pytest.raises(ConfideError) as refusal:
        rows(postgres.replace(PASSWORD, password))
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


def test_a_duckdb_file_is_left_unchanged_and_reads_nothing_else(tmp_path):
    path = write_duckdb(tmp_path / "cdm.db", TABLES)
    before = path.read_bytes()
    assert rows(path) == EXPECTED
    assert path.read_bytes() == before
    write_csv(tmp_path, {"person": TABLES["person"]})
    with duckdb.connect(path) as connection:
        connection.execute(f"DROP TABLE person; CREATE VIEW person AS FROM '{tmp_path}/person.csv'")
    with pytest.raises(ConfideError, match="disabled"):
        rows(path)


def test_a_missing_driver_gives_the_install_command(tmp_path, monkeypatch):
    path = write_duckdb(tmp_path / "cdm.duckdb", {})
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ConfideError, match=r"pip install '\.\[databases\]'"):
        rows(path)


def test_a_source_loads_as_its_table_does(tmp_path, postgres):
    table = pl.DataFrame(expected(HOSPITAL))
    table.write_csv(tmp_path / "table.csv")
    wanted = load_records(study(), tmp_path / "table.csv").records
    # A command line may hand the URL over as a path.
    for source in (Path(write_postgres(postgres, TABLES)), write_fhir(tmp_path / "fhir", fhir(HOSPITAL))):
        loaded = load_records(study(), source)
        np.testing.assert_allclose(loaded.records.features, wanted.features)
        np.testing.assert_array_equal(loaded.records.targets, wanted.targets)
        assert loaded.records.patients.to_list() == wanted.patients.to_list()
        summary = summarise(study(), loaded)
        assert summary["outcomes"]["bipolar"]["missing"] == table["bipolar"].null_count()
        assert "left out by `exclude`" in summary["notes"][0]
        assert PASSWORD not in repr(loaded)
        assert np.isnan(load_records(study(), source, outcomes=False).records.targets).all()


def test_a_url_under_a_study_without_a_cohort_is_refused_unseen(postgres):
    with pytest.raises(ConfideError, match="cohort") as refusal:
        load_records(load_study(Path(__file__).parents[3] / "examples/nhanes.toml"), postgres)
    assert PASSWORD not in str(refusal.value)


def test_a_file_read_in_many_blocks_gives_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "BLOCK_BYTES", 4000)
    remark = pl.lit('said "no",\nthen waited, and waited\nand left').alias("remark")
    write_csv(tmp_path, TABLES | {"measurement": TABLES["measurement"].with_columns(remark)})
    assert rows(tmp_path) == EXPECTED


def test_a_quoted_line_that_could_be_a_row_is_refused(tmp_path):
    remark = pl.lit('said "no",\n1,106,2020-01-01\nand left').alias("remark")
    write_csv(tmp_path, TABLES | {"measurement": TABLES["measurement"].with_columns(remark)})
    with pytest.raises(ConfideError, match="could be a row of its own"):
        rows(tmp_path)
