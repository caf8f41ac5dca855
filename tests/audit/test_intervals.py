"""Each of the audit's bounds is wrong no more often than its risk."""

import math

import numpy as np
import pytest

from confide.auditing import bounds

RISK, TRIALS = 0.05, 1000


def share_wrong(is_wrong):
    random = np.random.default_rng(0)
    return np.mean([is_wrong(random) for _ in range(TRIALS)])


def test_the_bound_on_a_shift_has_its_stated_risk():
    wrong = share_wrong(lambda random: bounds.least_mean(random.normal(3, 2, 8), 0, RISK) > 3)
    assert wrong == pytest.approx(RISK, abs=0.02)


def test_the_bound_on_a_shift_holds_when_all_pairs_may_round_alike():
    def is_wrong(random):
        noise = random.normal(0, 16, 7)
        return bounds.least_mean(np.rint(noise + 0.9) - np.rint(noise), 1, RISK) > 0.9

    assert share_wrong(is_wrong) <= RISK


def test_the_bound_on_the_noise_has_its_stated_risk_whatever_the_means_and_the_frozen_values():
    spreads = np.array([2, 0, 2, 0, 2])
    wrong = share_wrong(lambda random: bounds.most_noise(random.normal(range(5), spreads, (6, 5)), RISK) < 2)
    assert wrong == pytest.approx(RISK, abs=0.02)


def test_epsilon_agrees_with_the_gaussian_mechanisms_own_formula():
    def below(x):
        return math.erfc(-x / math.sqrt(2)) / 2

    mu = 0.7
    epsilon = bounds.epsilon_of(mu, 1e-5)
    delta = below(mu / 2 - epsilon / mu) - math.exp(epsilon) * below(-mu / 2 - epsilon / mu)
    assert delta == pytest.approx(1e-5)
    assert bounds.mu_of(epsilon, 1e-5) == pytest.approx(mu)
