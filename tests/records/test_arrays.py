"""Features with a kind, from the study file to a real site's disk and an exported model."""

import json

import numpy as np
import polars as pl
import pytest
from support import bounds, cohorts
from torch import nn

import confide
from confide.data.arrays.reading import FeatureSource
from confide.data.synthetic import synthetic_records
from confide.errors import ConfideError
from confide.kernel.ledger import Ledger
from confide.learning.federating.gradient import Gradient
from confide.learning.networks.learner import NetworkLearner
from confide.learning.networks.tabular.network import Logistic
from confide.learning.preprocessing.balance import Balance
from confide.parties.disk_vault import DiskVault
from confide.study import kinds, parse_study
from confide.study.arrays import ArrayFeature
from confide.study.model import MODELS


class Repeated(ArrayFeature):
    steps: int = 3

    def shapes(self, name):
        return {name: (self.steps, 2)}

    def read(self, reading):
        values = reading.column(self.columns(reading.name)).values.cast(pl.Float32).to_numpy()
        return {reading.name: np.tile(values[:, None, None] / 3 - 2, (1, self.steps, 2))}


class Averaging(Logistic):
    def __init__(self, study, inputs, capacity):
        super().__init__(study, inputs, capacity)
        self.array_shapes, self.pooled = study.array_shapes, nn.Linear(2, len(study.heads))

    def forward(self, rows, steps):
        return self.linear(rows) + self.pooled(steps.where(~steps.isnan(), 0).mean(1))


class AveragingLearner(NetworkLearner):
    module, takes_arrays = Averaging, True


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "repeated", Repeated)
    monkeypatch.setitem(MODELS, "averaging", AveragingLearner)


def study(**tables):
    features = {"sleep": {"kind": "repeated", "steps": 4}}
    return cohorts.study(**{"features": features, "model": {"kind": "averaging"}} | tables)


def test_kinds_stay_in_the_one_table_of_features():
    mixed = study(features={"sleep": {"kind": "repeated"}, "age": {"range": [0, 1]}}, privacy=cohorts.EXACT)
    assert (list(mixed.features), mixed.array_shapes) == (["age"], {"sleep": (3, 2)})
    assert parse_study(json.loads(mixed.canonical())) == mixed != study()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"features": {}}, "features: give at least one"),
        ({"features": {"sleep": {"kind": "repeatd"}}}, "features.sleep: unknown kind.*repeated"),
        ({"features": {"sleep": {"kind": "repeated", "steps": "x"}}}, "features.sleep.steps"),
        ({"features": {"sleep": {"kind": "repeated", "column": "ill"}}}, "part of the outcome"),
        ({"model": {"kind": "mlp"}}, r"`sleep` \(4 × 2\), and `mlp` takes none"),
        ({"preprocessing": {"balance": "smote"}}, "SMOTE cannot"),
        ({"preprocessing": {"pca": 1}}, "`pca` and `input_noise`"),
    ],
)
def test_what_cannot_work_is_refused_by_check(tables, message):
    with pytest.raises(ConfideError, match=message):
        confide.check(study(**tables))


def test_a_study_of_arrays_alone_trains_predicts_and_exports(tmp_path):
    result = confide.simulate(study(), cohorts.sites(), out=tmp_path / "out", seed=0)
    assert result.metrics["outcomes"]["ill"]["auc"] > 0.65
    assert confide.predict(tmp_path / "out", cohorts.cohort(7)).height == 7
    assert confide.export(tmp_path / "out", tmp_path / "model.onnx").agreement.largest < 1e-5


def test_hostile_arrays_keep_the_bound():
    random = np.random.default_rng(0)
    for _ in range(10):
        query = Gradient(predictor=bounds.hostile_predictor(study(), random), balance=Balance(), clip=1.0)
        assert bounds.moved(query, bounds.hostile_part(study(), random)) <= 1 + 1e-4


def test_a_site_keeps_arrays_private_mapped_and_free_of_withdrawn_patients(tmp_path):
    vault = DiskVault(tmp_path, Ledger.new(bytes(32), tmp_path))
    records = synthetic_records(study(), 20, 0.5, seed=0)
    vault.fix_records(1, records)
    vault.fix_records(
        1, vault.ledger.fingerprints.without(vault.records(1), vault.ledger.fingerprints.of(pl.Series(["3"])))
    )
    kept = vault.records(1).arrays["sleep"]
    assert isinstance(kept.data, np.memmap)
    assert np.array_equal(kept[:], np.delete(records.arrays["sleep"][:], 3, axis=0))
    for file in (tmp_path / "records").iterdir():
        assert file.stat().st_mode & 0o077 == 0
        assert records.arrays["sleep"][3].tobytes() not in file.read_bytes()
    vault.fix_records(1, records.take(np.arange(0)))
    assert vault.records(1).arrays["sleep"][:].shape == (0, 4, 2)
    vault.drop_records(1)
    assert not list((tmp_path / "records").iterdir())


def test_a_path_in_a_table_cannot_lead_outside_the_folder(tmp_path):
    (folder := tmp_path / "site" / "logs").mkdir(parents=True)
    for file in (tmp_path / "other.csv", folder / "own.csv"):
        file.touch()
    (folder / "link.csv").symlink_to(tmp_path / "other.csv")
    reading = FeatureSource("typing", None, folder.parent)
    assert reading.file(" logs\\own.csv", "row 2") == folder / "own.csv"
    for cell in ("../other.csv", str(tmp_path / "other.csv"), "logs/link.csv", "..\\other.csv"):
        with pytest.raises(ConfideError, match="leads outside"):
            reading.file(cell, "row 2")
    for cell in ("logs", "absent.csv", "a\0b", "x" * 5000):
        with pytest.raises(ConfideError, match="is no file"):
            reading.file(cell, "row 2")
