"""Simulated sites that differ, lag or drop out."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parties.world import write_sites, write_study
from support import cohorts

import confide
from confide.api.skew import SKEWS, deal
from confide.cli import main
from confide.data.loading import load_records
from confide.errors import ConfideError
from confide.kernel.randomness import Randomness
from confide.network.local import Consortium

STUDY = cohorts.study()
RECORDS = load_records(STUDY, cohorts.cohort(2000, visits=2)).records


def dealt(skew, strength=0.5, count=4, records=RECORDS):
    return deal(STUDY, records, count, Randomness(bytes(32)), skew, strength)


def spread(site, values):
    return np.ptp(np.bincount(site, values) / np.bincount(site))


def test_each_skew_skews_what_it_names():
    ill, wards = RECORDS.targets[:, 0], [RECORDS.features[:, 2] == level for level in range(3)]
    sizes = np.bincount(dealt("sizes"))
    assert sizes[-1] / sizes[0] == pytest.approx(10, rel=0.05)
    assert spread(dealt("labels"), ill) > 0.2 > 0.05 > spread(dealt(None), ill)
    skewed, alike = (max(spread(dealt(skew), ward) for ward in wards) for skew in ("features", None))
    assert skewed > 0.2 > 0.1 > alike
    assert set(np.bincount(dealt("labels"))) == set(np.bincount(dealt("features"))) == {1000}


@given(st.sampled_from(SKEWS), st.floats(0, 1), st.integers(1, 20), st.integers(0, 30))
def test_no_site_is_empty_and_no_patient_is_split(skew, strength, count, more):
    site = dealt(skew, strength, count, RECORDS.take(np.arange(2 * (count + more))))
    assert set(site) == set(range(count)) and (site[::2] == site[1::2]).all()


def test_a_slow_site_gives_fewer_updates_and_a_seed_repeats():
    study = cohorts.study(training={"method": "fedasync"})
    records = {
        name: load_records(study, table).records
        for name, table in zip("abc", cohorts.sites(3, 200), strict=True)
    }

    def run():
        consortium = Consortium(study, list(records), bytes(32), slow={"a": 4.5})
        consortium.approve(records)
        weights = consortium.run().predictor.weights
        return weights.tobytes(), [site.ledger.releases(1)["training"] for site in consortium.sites.values()]

    first = run()
    assert first[1] == [2, 10, 10] and run() == first


@pytest.mark.parametrize(
    "training",
    [{"method": method} for method in ("fedasync", "ciil", "median", "fedma")]
    + [{"method": "avgdiff", "site_share": 0.6}],
    ids=str,
)
def test_training_goes_on_without_a_site_that_drops_out(training):
    study = cohorts.study(training={**training, "min_sites": 3, "rounds": 4})
    result = confide.simulate(study, cohorts.sites(4, 150), drop={"site 2": 1}, seed=0)
    assert list(result.metrics["left_out"]) == ["site 2"] and len(result.metrics["rounds"]) == 4


def test_the_command_takes_the_options(tmp_path):
    study = write_study(tmp_path, training={"method": "fedasync", "min_sites": 3})
    command = ["simulate", study, write_sites(tmp_path)["ash"], "--out", tmp_path / "out", "--sites", "4"]
    options = ["--skew", "sizes", "--skew-strength", "0.2", "--slow", "site 1=5", "--drop", "site 3=2"]
    assert main([*map(str, command), *options]) == 0
    assert list(json.loads((tmp_path / "out" / "metrics.json").read_text())["left_out"]) == ["site 3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skew": "label"}, "no kind of skew.*labels"),
        ({"skew": "sizes", "skew_strength": 2}, "from 0 to 1"),
        ({"skew": "sizes", "n_sites": None}, "`skew` needs `n_sites=N`"),
        ({"slow": {"site1": 5}}, "no site `site1`.*site 1"),
        ({"slow": {"site 1": float("nan")}}, "give `site 1` a number"),
        ({"drop": {"site 1": 2}}, "Set training.min_sites"),
    ],
)
def test_a_mistaken_option_is_named(options, message):
    with pytest.raises(ConfideError, match=message):
        confide.simulate(STUDY, cohorts.cohort(50), **{"n_sites": 3, **options})
