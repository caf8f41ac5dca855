import json
import math

import numpy as np
import pytest
from opacus.accountants import PRVAccountant, RDPAccountant
from scipy import stats
from support import cohorts

from confide.analyses.pipeline import schedule_of
from confide.kernel import accounting
from confide.kernel.randomness import Randomness


def by_opacus(accountant, history, **options):
    accountant.history = history
    return accountant.get_epsilon(1e-5, **options)


@pytest.mark.parametrize(("releases", "epsilon"), [(5, 1.760), (10, 2.594)])
def test_gaussian_releases_cost_their_known_epsilon(releases, epsilon):
    spending = {"train": [accounting.gaussian(5.0)] * releases}
    assert accounting.study_epsilon(spending, 1e-5, 3) == pytest.approx(epsilon, abs=1e-3)


@pytest.mark.parametrize("epsilon", [0.01, 0.25, 1, 8, 100])
@pytest.mark.parametrize("training", [{}, {"min_sites": 2}, {"rounds": 1}])
def test_each_part_spends_the_budget_and_no_more(epsilon, training):
    schedule = schedule_of(cohorts.study(privacy={"epsilon": epsilon, "delta": 1e-5}, training=training))
    for part, events in schedule.spending().items():
        assert 0.9999 * epsilon < accounting.study_epsilon({part: events}, 1e-5, epsilon) <= epsilon


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("epsilon", "batches"), [(1, 1), (1, 60), (4, 10)])
def test_local_training_costs_what_opacus_says(epsilon, batches):
    training = {"method": "fedavg", "rounds": 5, "local_epochs": 2}
    schedule = schedule_of(cohorts.study(privacy={"epsilon": epsilon, "delta": 1e-5}, training=training))
    history = [
        (schedule.terms(name, sites=3, batches=batches).noise_multiplier, rate, steps)
        for name, phase in schedule.phases.items()
        if phase.part == "train"
        for rate, steps in [(1 / batches, 5 * 2 * batches) if name == "training" else (1, phase.releases)]
    ]
    # Opacus gives an upper bound, up to `eps_error` above the truth.
    assert 0.98 * epsilon < by_opacus(PRVAccountant(), history, eps_error=0.005) < epsilon + 0.011


def test_studies_compose_by_rdp_at_the_cost_of_their_dearest_part():
    first = {"train": [accounting.gaussian(2.0, rate=0.05, steps=400)], "test": [accounting.gaussian(50.0)]}
    second = {"train": [accounting.gaussian(4.0)], "test": [accounting.gaussian(4.0)]}
    expected = by_opacus(RDPAccountant(), [(2.0, 0.05, 400), (4.0, 1, 1)])
    assert accounting.Cap(8, 1e-5).used([first, second]) == pytest.approx(expected, rel=1e-3)


def test_a_release_without_noise_has_no_bound():
    assert accounting.study_epsilon({"train": [accounting.gaussian(0)]}, 1e-5, math.inf) == math.inf


@pytest.mark.parametrize("event", [accounting.gaussian(0), accounting.gaussian(1.5, rate=0.1, steps=7)])
def test_events_are_stored_whole(event):
    assert accounting.from_plain(json.loads(json.dumps(accounting.to_plain(event)))) == event


def test_noise_is_standard_normal_and_unseeded_noise_never_repeats():
    assert stats.kstest(Randomness(bytes(32)).normal(200_000), "norm").pvalue > 0.01
    assert not np.array_equal(Randomness().normal(4), Randomness().normal(4))


def test_a_long_schedule_gets_little_more_noise_than_the_central_limit_asks():
    steps, rate = 200_000, 1e-3
    least = math.log1p(1 / (accounting.noise_for(1, 1e-5) ** 2 * rate**2 * steps)) ** -0.5
    found = accounting.calibrate(lambda z: [accounting.gaussian(z, rate=rate, steps=steps)], 1, 1e-5, least)
    assert least < found < 1.04 * least
