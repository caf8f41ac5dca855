import numpy as np
import pytest
from scipy.stats import binom, chisquare, kstest, norm
from support import cohorts

from confide.kernel import accounting, randomness
from confide.kernel.clipping.gradients import _rows_of, _samples
from confide.kernel.query import Terms
from confide.kernel.randomness import Randomness


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_every_subset_has_the_chance_that_independent_draws_give(rate):
    random, draws = Randomness(bytes(32)), 6000
    subsets = np.bincount([(1 << random.sample(3, rate)).sum() for _ in range(draws)], minlength=8)
    sizes = np.bitwise_count(np.arange(8))
    assert chisquare(subsets, draws * rate**sizes * (1 - rate) ** (3 - sizes)).pvalue > 0.01


def test_a_large_sample_is_binomial_to_its_end():
    random = Randomness(bytes(32))
    samples = [random.sample(40_000, 0.5) for _ in range(200)]
    assert all((np.diff(sample) > 0).all() and 39_970 < sample[-1] < 40_000 for sample in samples)
    assert np.std(list(map(len, samples))) == pytest.approx(binom.std(40_000, 0.5), rel=0.15)


def test_a_sampled_patient_brings_all_their_rows():
    patient, chosen = np.array([0, 0, 1, 2, 2, 2, 3]), np.array([0, 2])
    firsts = np.searchsorted(patient, np.arange(5))
    assert _rows_of(chosen, firsts).tolist() == [0, 1, 3, 4, 5]
    assert not len(_rows_of(Randomness().sample(0, 0.5), firsts))


@pytest.mark.parametrize("patients", [0, 1, 2])
def test_each_step_of_an_epoch_takes_its_own_sample(patients):
    epochs, steps = 3000, 3
    terms = Terms(cohorts.study(training={"method": "fedavg", "local_epochs": 3}), 1.0, 1, steps)
    random, firsts = Randomness(bytes(32)), np.array([0, 2, 3])[: patients + 1]
    samples = [rows for _ in range(epochs // 3) for rows in _samples(random, firsts, terms)]
    assert len(samples) == epochs * steps
    assert all((0 in rows) == (1 in rows) for rows in samples)
    taken = np.array([np.isin(firsts[:-1], rows) for rows in samples]).reshape(epochs, steps * patients)
    if patients:
        pairs = taken.shape[1]
        patterns = np.bincount(taken @ (1 << np.arange(pairs)), minlength=2**pairs)
        sizes = np.bitwise_count(np.arange(2**pairs))
        assert chisquare(patterns, epochs * (1 / 3) ** sizes * (2 / 3) ** (pairs - sizes)).pvalue > 0.01


def test_noise_is_normal_into_its_tails():
    noise = Randomness(bytes(32)).normal(2_000_000)
    assert kstest(noise, "norm").pvalue > 0.01
    assert (np.abs(noise) > 4).sum() == pytest.approx(2_000_000 * 6.334e-5, rel=0.3)


class Scripted(Randomness):
    """Its stream gives these words, and then the last one for ever."""

    def __init__(self, *words):
        self._stream, self.words = self, list(words)

    def read(self, size):
        word = self.words.pop(0) if len(self.words) > 1 else self.words[0]
        return np.full(size // 8, word, "<i8").tobytes()

    def fork(self):
        return self


TOP = 2**63 - 1


@pytest.mark.parametrize("word", [TOP, -TOP - 1])
def test_noise_stops_only_far_beyond_the_weakest_guarantee(word):
    """Past its reach an answer is impossible without the patient, whose shift is 1/σ."""
    (reach,) = Scripted(word).normal(1) * np.sign(word)
    assert np.isfinite(reach)
    assert norm.sf(reach - 1 / accounting.noise_for(100, 1e-12)) < 1e-100


@pytest.mark.parametrize("redraws", [0, 1, 3, 10, 40])
def test_noise_is_as_fine_in_its_tails_as_near_its_middle(redraws):
    """The least tail that is not drawn anew has the fewest bits."""
    word = TOP - 2**43
    draw, neighbour = (Scripted(*[TOP] * redraws, each).normal(1)[0] for each in (word, word - 2))
    assert norm.logsf(draw) == pytest.approx(-(20 * redraws + 21) * np.log(2), rel=1e-12)
    assert abs(draw - neighbour) < 1e-12


def test_drawing_the_tails_anew_keeps_the_distributions(monkeypatch):
    monkeypatch.setattr(randomness, "_RARE", 0.5)
    random = Randomness(bytes(32))
    assert kstest(random.normal(300_000), "norm").pvalue > 0.01
    gaps = np.bincount(np.diff(random.sample(200_000, 0.5)).clip(max=10))[1:]
    assert chisquare(gaps, gaps.sum() * 0.5 ** np.arange(1, 11).clip(max=9)).pvalue > 0.01


def test_no_run_of_patients_left_out_forces_the_next_one_in():
    assert not len(Scripted(TOP).sample(900, 0.5))
    assert Scripted(0).sample(5, 0.001).tolist() == [0, 1, 2, 3, 4]


def test_draws_follow_from_the_key_alone():
    first, again, other = (Randomness(key * 32).normal(20_001) for key in (b"a", b"a", b"b"))
    assert np.array_equal(first, again) and len(np.unique([first, other])) == 40_002
    assert not len(Randomness().normal(0))
