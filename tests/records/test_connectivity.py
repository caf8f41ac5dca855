"""Regional time series, however they are saved, give the same correlations."""

import gzip

import numpy as np
import pandas as pd
import pytest
from support import brains

from confide.data.loading import load_records
from confide.errors import ConfideError

SERIES = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 10)).round(4) + 5)
NAMED = SERIES.add_prefix("Region ")
BARE = {"header": False, "index": False}


def load(folder, files, **keys):
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    pd.DataFrame({"id": list(files), "ill": 1}).to_csv(folder / "people.csv", index=False)
    features = {"rest": brains.CONNECTIVITY["rest"] | keys}
    return load_records(brains.volume_study(features=features), folder / "people.csv")


def by_pandas(series):
    return series.corr().fillna(0).to_numpy()[np.triu_indices(10, 1)] / 45**0.5


def test_every_usual_layout_gives_pandas_correlations(tmp_path):
    files = {
        "bare.csv": SERIES.to_csv(**BARE),
        "by region.csv.gz": gzip.compress(SERIES.T.to_csv(**BARE).encode()),
        "numbered.csv": SERIES.to_csv(),
        "named.tsv": NAMED.to_csv(sep="\t", index=False),
        "named rows.csv": NAMED.T.to_csv(),
        "atlas labels.csv": SERIES.rename(columns=lambda at: 2001 + at**2).to_csv(index=False),
        "seconds.csv": NAMED.rename(index=lambda at: at * 0.72).to_csv(index_label="time"),
        "german.csv": ("Zeitreihen;;\n\n" + NAMED.to_csv(sep=";", decimal=",") + ";;\n").encode("utf-16"),
        "afni.1D": "#1 #2\n" + SERIES.to_string(**BARE),
        "trailing.csv": SERIES.to_csv(**BARE).replace("\n", ",\r\n"),
    }
    for name, found in zip(files, load(tmp_path, files).records.features, strict=True):
        assert np.allclose(found, by_pandas(SERIES), atol=1e-6), name


def test_censored_time_points_are_left_out_and_dead_regions_are_zero(tmp_path):
    series = SERIES.copy()
    series[4], series[0] = 3.3, np.nan
    series.loc[[0, 7]] = np.nan
    files = {name: table.to_csv(na_rep="n/a", **BARE) for name, table in {"a": series, "b": series.T}.items()}
    loaded = load(tmp_path, files)
    assert np.allclose(loaded.records.features, by_pandas(series), atol=1e-6)
    assert "without a signal have correlations of 0, in 2 files" in loaded.notes[0]


def test_a_square_table_is_read_only_as_the_study_says(tmp_path):
    files = {"square.csv": SERIES[:10].to_csv(**BARE)}
    with pytest.raises(ConfideError, match="may be a region or a time point"):
        load(tmp_path, files)
    for rows, series in {"time": SERIES[:10], "regions": SERIES[:10].T}.items():
        assert np.allclose(load(tmp_path, files, rows=rows).records.features, by_pandas(series), atol=1e-6)


def test_every_bad_file_is_named_at_once(tmp_path):
    text = SERIES.to_csv(**BARE)
    files = {
        "empty.csv": ("", ": the file is empty"),
        "words.csv": ("no numbers\n", ": no table of numbers"),
        "cut.csv": (text[:-30], ", line 30: "),
        "cut.csv.gz": (gzip.compress(text.encode())[:300], ": the file is damaged"),
        "bomb.csv.gz": (gzip.compress(bytes(10**6)) * 5000, ": over 50,000,000 bytes"),
        "typo.csv": (text.replace("\n", "\nx", 1), ", line 2: `x"),
        "excel.csv": (text + "#DIV/0!" + ",1" * 9, ", line 31: `#DIV/0!`"),
        "reordered.csv": (NAMED.iloc[:, ::-1].to_csv(), ": its regions are in another order"),
        "atlas.csv": (SERIES.iloc[:, :9].to_csv(**BARE), ": 30 lines of 9 numbers"),
        "brief.csv": (SERIES[:5].to_csv(**BARE), ": 5 complete time points"),
        "flat.csv": ((SERIES * 0).to_csv(**BARE), ": the regions' series are flat"),
        "matrix.csv": (SERIES.corr().to_csv(**BARE), ": a symmetric matrix"),
    }
    with pytest.raises(ConfideError) as error:
        load(tmp_path, {"good.csv": NAMED.T.to_csv()} | {name: own for name, (own, _) in files.items()})
    assert [name for name, (_, cause) in files.items() if name + cause not in str(error.value)] == []
