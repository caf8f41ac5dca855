"""What the lead does with totals that are mostly noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cohorts

from confide.analyses.direct import directly
from confide.data.encoding import Encoding
from confide.federation.steps import drive
from confide.learning.federating.relevance import Relevance
from confide.learning.federating.start import starting_point
from confide.learning.preprocessing import scaling
from confide.learning.preprocessing.moments import Moments, MomentSums
from confide.learning.preprocessing.preparation import prepare

STUDY = cohorts.study()


def started(study):
    plan, answer = directly([cohorts.parts(study, cohorts.cohort(500))], seed=0)
    return starting_point(plan, drive(prepare(plan, noise=10), answer))


START = started(STUDY)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(seed=st.integers(0, 1000), blur=st.floats(1e-6, 1e3))
def test_sifting_keeps_the_signs_the_length_and_all_other_weights(seed, blur):
    weights = np.random.default_rng(seed).normal(size=len(START.weights))
    sifted = Relevance(STUDY, START).sift(weights, blur)
    assert np.array_equal(np.sign(sifted), np.sign(weights))
    assert np.linalg.norm(sifted[START.linear]) == pytest.approx(np.linalg.norm(weights[START.linear]))
    assert np.array_equal(np.delete(sifted, START.linear), np.delete(weights, START.linear))


def test_weight_moves_to_the_feature_that_stands_out():
    weights = np.full(len(START.weights), 0.1)
    weights[START.linear[0, 0]] = 1
    strong, *weak = Relevance(STUDY, START).sift(weights, 0.02)[START.linear[0]]
    assert strong > 1
    assert max(weak) < 0.05


def test_exact_totals_and_principal_components_are_not_sifted():
    study = cohorts.study(preprocessing={"pca": 3})
    for own, start, blur in (STUDY, START, 0), (study, started(study), 1):
        weights = np.arange(1.0, len(start.weights) + 1)
        assert np.array_equal(Relevance(own, start).sift(weights, blur), weights)


def test_centres_err_less_than_the_noisy_means_that_they_come_from():
    part, random, blur = cohorts.parts(STUDY, cohorts.cohort(2000))["train"], np.random.default_rng(0), 0.3
    means = Moments().total(part, None) / part.patients
    truth, errors = np.nanmean(Encoding(STUDY).encode(part.features), axis=0), []
    for _ in range(100):
        noisy = MomentSums.of(STUDY, random.normal(means, blur))
        errors.append(scaling.standardising(STUDY, noisy.columns, noisy.squares, blur, 2)[0].centre - truth)
    assert np.sqrt(np.mean(np.square(errors))) < 0.7 * blur


def test_a_second_moment_of_pure_noise_does_not_turn_the_rows():
    noise = np.random.default_rng(0).normal(0, 3, (10, 10))
    basis, _ = scaling.whitening(np.eye(10) + (noise + noise.T) / 2, 3, None, np.ones(10))
    assert basis / basis[0, 0] == pytest.approx(np.eye(10), abs=0.02)
