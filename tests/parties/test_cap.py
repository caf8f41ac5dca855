"""The cap over studies is a Rényi filter at one order, which no choice of studies can move."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants import RDPAccountant

from confide.kernel import accounting
from confide.kernel.accounting import Cap

RELEASES = st.tuples(st.floats(0.6, 30), st.sampled_from([1.0, 0.2, 0.01]), st.integers(1, 300))


def by_opacus(history, **options):
    accountant = RDPAccountant()
    accountant.history = history
    return accountant.get_epsilon(1e-5, **options)


def studies_of(history):
    return [{"train": [accounting.gaussian(noise, rate=rate, steps=steps)]} for noise, rate, steps in history]


@pytest.mark.filterwarnings("ignore:Optimal order")
@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(RELEASES, min_size=1, max_size=3), st.sampled_from([1.0, 4.0, 8.0]))
def test_studies_fit_exactly_when_opacus_says_so_at_the_caps_own_order(history, epsilon):
    cap = Cap(epsilon, 1e-5)
    assert (cap.used(studies_of(history)) <= epsilon) == (by_opacus(history, alphas=[cap.order]) <= epsilon)


def test_a_study_that_fits_only_at_an_order_of_its_own_is_refused():
    history = [(0.7, 0.01, 100)]
    cap = Cap(1.02 * by_opacus(history), 1e-5)
    assert cap.used(studies_of(history)) > cap.epsilon


@pytest.mark.parametrize("epsilon", [1.5, 8, 50])
def test_gaussian_studies_lose_nothing_to_the_fixed_order(epsilon):
    history = [(4.0, 1, 1), (7.0, 1, 3)]
    assert Cap(epsilon, 1e-5).used(studies_of(history)) == pytest.approx(by_opacus(history), rel=1e-3)


@pytest.mark.parametrize("epsilon", [50, 100])
def test_a_high_cap_prices_sampled_steps(epsilon):
    assert Cap(epsilon, 1e-5).used(studies_of([(20, 0.5, 100)])) < 1.4
