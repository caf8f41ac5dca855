"""Features that give one vector a row, which joins the plain features."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from support import bounds, cohorts

import confide
from confide.errors import ConfideError
from confide.learning.evaluation.influence import Influence
from confide.learning.preprocessing.moments import Moments, SecondMoment
from confide.study import kinds
from confide.study.arrays import ArrayFeature


class Waves(ArrayFeature):
    width: int = 40

    def vector_width(self):
        return self.width

    def read(self, reading):
        values = reading.column(self.columns(reading.name)).values.cast(pl.Float32).to_numpy()
        return {reading.name: np.sin(values[:, None] / 10 * np.linspace(1, 5, self.width, dtype="f") + 1) / 4}


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "waves", Waves)


def study(width=40, **tables):
    features = {"sleep": {"kind": "waves", "width": width}, "age": {"range": [18, 90]}}
    return cohorts.study(**{"features": features} | tables)


@pytest.mark.parametrize("tables", [{}, {"features": {"sleep": {"kind": "waves"}}, "privacy": cohorts.EXACT}])
def test_a_vector_trains_as_one_feature_predicts_and_exports(tables, tmp_path):
    result = confide.simulate(study(**tables), cohorts.sites(), out=tmp_path / "out", seed=0)
    figures = result.metrics["outcomes"]["ill"]
    assert figures["auc"] > 0.65
    assert len(figures["features"]) == len(result.study.tabular)
    assert confide.predict(tmp_path / "out", cohorts.cohort(7)).height == 7
    assert confide.export(tmp_path / "out", tmp_path / "model.onnx").agreement.largest < 1e-5


def test_missing_vectors_are_counted_and_rehearsed():
    table = cohorts.cohort(200)
    assert confide.check(study(), table)["features"]["sleep"]["missing"] == table["sleep"].null_count() > 0
    assert confide.check(study(), patients=3000)["forecast"]["auc_without_privacy"] > 0.7


@settings(max_examples=15)
@given(bounds.SEEDS)
def test_the_bounds_hold_and_do_not_grow_with_the_width(seed):
    random = np.random.default_rng(seed)
    assert Moments().bound(study(2)) == Moments().bound(study(900))
    for query in (
        Moments(),
        SecondMoment(transform=bounds.hostile_transform(study(), random), radius=1.0),
        Influence(predictor=bounds.hostile_predictor(study(), random)),
    ):
        assert bounds.moved(query, bounds.hostile_part(study(), random)) <= 1 + 1e-6


@pytest.mark.parametrize("tables", [{"model": {"kind": "forest"}}, {"task": "regress"}])
def test_what_takes_no_vector_says_so(tables):
    with pytest.raises(ConfideError, match="numbers and levels only"):
        confide.check(study(**tables))
