"""From cells, files and tables of notes to numbers."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import texts

from confide.data.loading import load_records
from confide.data.text import passages, sentences
from confide.data.text.words import number_of, vectors_from, words_of
from confide.errors import ConfideError

WORDS = {"kind": "words", "steps": 8, "buckets": 2**20}


def read(feature, source, **options):
    if isinstance(source, list):
        source = pl.DataFrame({"id": range(len(source)), "note": source}, {"id": pl.Int64, "note": pl.String})
    return load_records(texts.study(feature), source, outcomes=False, **options).records


def words_in(records, known):
    names = {number_of(word, 2**20): word for word in known}
    return [[names[number] for number in row[:, 0] if number == number] for row in records.arrays["note"][:]]


def test_an_encoding_is_the_models_mean_state_and_a_blank_is_missing(pretrained_folder):
    from transformers import AutoModel

    found = read(texts.encoder(), ["hopeless word0", " ", None]).features
    with torch.no_grad():
        mean = AutoModel.from_pretrained(pretrained_folder / texts.tiny())(torch.tensor([[0, 4, 6, 2]]))[0][
            0
        ].mean(0)
    assert found[0] == pytest.approx((mean / mean.norm()).numpy(), abs=0.02)
    assert np.isnan(found[1:]).all()


def test_a_long_note_is_read_to_its_end():
    first, second = " ".join(texts.PLAIN + texts.PLAIN[:12]), " ".join(texts.SAD * 18)
    whole, *halves = read(texts.encoder(), [f"{first} {second}", first, second]).features
    assert whole == pytest.approx(sum(halves) / np.linalg.norm(sum(halves)), abs=1e-6)


def test_an_encoding_does_not_depend_on_other_rows_to_the_last_bit(tmp_path, monkeypatch):
    notes, found = texts.table(40)["note"].to_list(), []
    for index, some in enumerate((notes, notes[:5:-3])):
        monkeypatch.setenv("CONFIDE_CACHE", str(tmp_path / str(index)))
        found.append(read(texts.encoder(), some).features)
    assert np.array_equal(found[0][:5:-3], found[1])


def test_a_second_reading_loads_no_model_and_the_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_CACHE", str(tmp_path / "cache"))
    first = read(texts.encoder(), ["hopeless word1"]).features
    other = read(texts.encoder(encoder=texts.tiny("roberta")), ["hopeless word1"]).features
    monkeypatch.setattr(sentences, "transformer", None)
    assert np.array_equal(read(texts.encoder(), ["hopeless word1"]).features, first)
    assert not np.allclose(first, other, atol=0.05)
    for path in tmp_path.rglob("*"):
        assert path.stat().st_mode & 0o077 == 0
        assert path.is_dir() or b"hopeless" not in path.read_bytes()


def test_faults_are_named_before_anything_is_encoded(monkeypatch):
    with pytest.raises(ConfideError, match="is 32 wide"):
        read(texts.encoder(width=9), ["word1"])
    monkeypatch.setattr(passages, "MAX_CHARACTERS", 10)
    with pytest.raises(ConfideError, match="A text may have 10 characters"):
        read(texts.encoder(), ["word1", "word1 word2 word3"])


def test_text_files_are_read_in_any_usual_encoding_and_bad_ones_named(tmp_path):
    (site := tmp_path / "site").mkdir()
    contents = {"a.txt": "Café vide".encode("utf-8-sig"), "b.txt": "Café vide".encode("utf-16")}
    for name, content in (contents | {"e.txt": b"", "p.txt": b"%PDF-1.7", "../x.txt": b"x"}).items():
        (site / name).write_bytes(content)
    (table := site / "rows.csv").write_text("id,note\n1,a.txt\n2,b.txt\n3,\n")
    assert words_in(read(WORDS | {"files": True}, table), ["café", "vide"]) == [["café", "vide"]] * 2 + [[]]
    table.write_text("id,note\n1,../x.txt\n2,e.txt\n3,p.txt\n")
    with pytest.raises(
        ConfideError, match=r"(?s)leads outside.*e.txt: the file is empty.*p.txt: not plain text"
    ):
        read(WORDS | {"files": True}, table)


NOTES = """ID;Stay;Time;Text
1;s1;2024-03-10 23:00;first
1;s0;2024-02-20 09:00;earlier
1;s0;2024-02-20 09:00;earlier
1;s0;2024-01-05 09:00;ancient
1;s1;2024-03-11 12:00;late
1;s1;2024-03-11;undated
2;s1;2024-03-10 13:00;other
"""
NOTED = ["first", "earlier", "ancient", "late", "undated", "other"]


@pytest.fixture
def admissions(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "ward.csv").write_text(NOTES)
    (table := tmp_path / "rows.csv").write_text(
        "id,stay,note\n1,s1,2024-03-10 12:00\n2,s1,2024-03-10 12:00\n3,s3,\n"
    )
    return table


@pytest.mark.parametrize(
    ("keys", "expected"), [({}, ["earlier", "first"]), ({"admission": "stay"}, ["first"])]
)
def test_notes_are_the_patients_own_within_the_window(admissions, keys, expected):
    feature = WORDS | {"notes": {"before": 28, "after": 1, **keys}}
    for source in (admissions, admissions.parent):
        assert words_in(read(feature, source), NOTED) == [expected, ["other"], []]


def test_a_mapping_names_the_columns_of_notes(admissions, tmp_path):
    feature = WORDS | {"notes": {"after": 1}}
    (tmp_path / "notes" / "ward.csv").write_text(NOTES.replace("Text", "Verslag"))
    with pytest.raises(ConfideError, match=r"ward.csv: no column `text`"):
        read(feature, admissions)
    (mapping := tmp_path / "own.toml").write_text('[columns."note.text"]\ncolumn = "Verslag"\n')
    assert words_in(read(feature, admissions, mapping=mapping), NOTED)[0] == ["first"]
    (tmp_path / "notes" / "ward.csv").write_text(NOTES + "1;s1;;lost\n")
    with pytest.raises(ConfideError, match="A note needs its time"):
        read(feature, admissions)


def test_words_sentences_and_lists_in_any_script():
    assert words_of("Non dormo… PIÙ!\n\n我累。नींद") == (
        ["non", "dormo", "più", "我", "累", "नींद"],
        [0, 0, 1, 2, 2, 3],
    )
    row = read(WORDS | {"lexicon": {"sleep": ["Can't sleep", "awake"]}}, ["Sleep? I can’t sleep."]).arrays[
        "note"
    ][0]
    assert row[:5, 1:].T.tolist() == [[0, 1, 1, 1, 1], [0, 0, 1, 1, 1]]


@settings(max_examples=25)
@given(st.text(), st.text())
def test_any_text_gives_words_that_no_other_row_changes(text, other):
    alone, beside = (read(WORDS, notes).arrays["note"][:] for notes in ([text, "a"], [other, text]))
    assert np.array_equal(alone[0], beside[1], equal_nan=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", b"sad 3 4\n. . . 1 1\nSad 1 0\n"),
        ("word2vec.vec", b"2 2\r\nSad 3 4 \r\nglad 1 0 \r\n"),
        ("word2vec.bin", b"2 2\nglad " + bytes(8) + b"\nsad " + np.array([3, 4], "<f4").tobytes() + b"\n"),
    ],
)
def test_vectors_come_from_the_sites_file(tmp_path, name, content):
    (tmp_path / "vectors").mkdir()
    (file := tmp_path / "vectors" / name).write_bytes(content)
    (tmp_path / "rows.csv").write_text("id,note\n1,so sad\n")
    found = read(WORDS | {"vectors": name, "width": 2}, tmp_path / "rows.csv").arrays["note.vectors"][0]
    assert found[:2] == pytest.approx(np.array([[0, 0], [0.6, 0.8]])) and np.isnan(found[2:]).all()
    for damaged, width in ((content, 3), (content[:-5], 2), (b"", 2)):
        file.write_bytes(damaged)
        with pytest.raises(ConfideError, match="not whole GloVe or word2vec"):
            vectors_from(file, width, {"sad"})
