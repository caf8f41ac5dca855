import os
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confide.kernel.query import EXACT_GRID
from confide.kernel.sealing import ckks
from confide.kernel.sealing.identity import Identity, Roster
from confide.kernel.sealing.sums import BrokenSum, Grid, RunKeys, SealedSum

KEYS = RunKeys.fresh()
WORDS = Grid(1.0)


def cohort_of(count):
    return [Identity(f"site {index}", "site") for index in range(count)]


def sum_for(sites, size, grid=WORDS):
    return SealedSum(KEYS, os.urandom(32), [site.card for site in sites], size, grid)


def added(uploads):
    total = ckks.Sum()
    for upload in uploads:
        total.add(upload)
    return total.blocks()


def through(sealed, sites, vectors):
    return sealed.open(added(map(sealed.seal, vectors, sites)))


@pytest.mark.parametrize("size", [1, 4092, 4096, 4097, 51_200])
def test_sums_are_exact_at_any_length(size):
    sites, vectors = cohort_of(3), np.random.default_rng(0).integers(-(2**29), 2**29, (3, size)).astype(float)
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(through(sum_for(sites, size), sites, vectors), vectors.sum(axis=0))


@pytest.mark.parametrize("count", [1, 2, 4, 10, 30, 100])
def test_sums_are_exact_at_the_extremes_and_refused_past_them(count):
    sites, most = cohort_of(count), (2**31 - 1) // count
    extremes = np.array([most, -most, 0.0])
    assert np.array_equal(through(sum_for(sites, 3), sites, [extremes] * count), extremes * count)
    with pytest.raises(BrokenSum):
        through(sum_for(sites, 3), sites, [extremes + np.array([1, 0, 0])] * count)


def test_the_most_sites_still_sum_exactly_inside_ckks():
    words = np.random.default_rng(1).integers(0, 2**32, (500, 4096), np.uint32)
    words[:, :8] = 2**32 - 1
    total = KEYS.cipher.decrypt(added(map(KEYS.cipher.encrypt, words)), size=4096, terms=500)
    assert np.array_equal(total, words.sum(axis=0, dtype=np.uint64))


@settings(max_examples=40)
@given(st.lists(st.lists(st.floats(-(2**25), 2**25), min_size=4, max_size=4), min_size=1, max_size=5))
def test_an_exact_study_keeps_eight_decimals(vectors):
    sites, vectors = cohort_of(len(vectors)), np.array(vectors)
    total = through(sum_for(sites, 4, EXACT_GRID), sites, vectors)
    assert total == pytest.approx(vectors.sum(axis=0), abs=1e-8, rel=1e-14)


@pytest.mark.parametrize("value", [2.0**27, 1e300, np.inf, np.nan])
def test_a_value_out_of_range_fails_at_the_lead_and_not_at_the_site(value):
    sites = cohort_of(3)
    sealed = sum_for(sites, 2, EXACT_GRID)
    with np.errstate(over="ignore"):
        uploads = [sealed.seal(np.array([value if site is sites[0] else 1.0, 1.0]), site) for site in sites]
    with pytest.raises(BrokenSum):
        sealed.open(added(uploads))


@pytest.mark.parametrize("bit", [54, 55, 56, 62, 63])
def test_a_change_to_the_high_bits_of_a_wide_value_is_always_refused(bit):
    (site,) = cohort_of(1)
    change = np.full(2 * EXACT_GRID.tags + 2, 2**31, np.uint32)
    change[-1] ^= 1 << (bit - 32)
    forgery = KEYS.cipher.encrypt(change)
    for _ in range(40):
        sealed = sum_for([site], 1, EXACT_GRID)
        with pytest.raises(BrokenSum):
            sealed.open(added([sealed.seal(np.array([300.0]), site), forgery]))


class TestAHubThatCheats:
    sites = cohort_of(3)
    sealed = sum_for(sites, 100)
    uploads = list(map(sealed.seal, np.ones((3, 100)), sites))  # noqa: RUF012

    def test_the_honest_sum_opens(self):
        assert (self.sealed.open(added(self.uploads)) == 3).all()

    @pytest.mark.parametrize("taken", [(0,), (0, 1), (0, 1, 1), (0, 1, 2, 2), (0, 1, 2, 0, 1, 2)])
    def test_a_subset_or_a_doubled_sum_is_refused(self, taken):
        with pytest.raises(BrokenSum):
            self.sealed.open(added(self.uploads[index] for index in taken))

    def test_an_old_sum_is_refused(self):
        with pytest.raises(BrokenSum):
            sum_for(self.sites, 100).open(added(self.uploads))

    @settings(max_examples=200)
    @given(st.data())
    def test_a_flipped_bit_never_gives_a_wrong_total(self, data):
        block = bytearray(added(self.uploads)[0])
        block[data.draw(st.integers(0, len(block) - 1))] ^= 1 << data.draw(st.integers(0, 7))
        try:
            # A flip below the rounding error changes nothing.
            assert (self.sealed.open((bytes(block),)) == 3).all()
        except BrokenSum:
            return

    @pytest.mark.parametrize("bit", [0, 15, 31])
    def test_a_flipped_bit_of_a_word_is_refused(self, bit):
        change = np.full(104, 2**31, np.uint32)  # Words are centred on this, so it encrypts zeros.
        assert (self.sealed.open(added([*self.uploads, KEYS.cipher.encrypt(change)])) == 3).all()
        change[50] ^= 1 << bit
        with pytest.raises(BrokenSum):
            self.sealed.open(added([*self.uploads, KEYS.cipher.encrypt(change)]))

    @pytest.mark.parametrize("blocks", [(), (b"",), (uploads[0][0][:-9],), uploads[0] * 2])
    def test_malformed_bytes_are_refused(self, blocks):
        with pytest.raises(BrokenSum):
            self.sealed.open(blocks)


class TestALeadThatCheats:
    SIZE = 4000

    def words(self, blocks, keys, terms=1):
        return keys.cipher.decrypt(blocks, size=4 + self.SIZE, terms=terms).astype(np.uint32)[4:]

    def assert_uniform(self, words):
        counts = np.bincount(words.view(np.uint8), minlength=256)
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 420

    def test_its_key_opens_no_single_upload(self):
        sites = cohort_of(3)
        self.assert_uniform(self.words(sum_for(sites, self.SIZE).seal(np.zeros(self.SIZE), sites[0]), KEYS))

    def test_nor_does_it_with_the_help_of_one_site(self):
        sites = cohort_of(3)
        sealed = sum_for(sites, self.SIZE)
        pair = replace(sealed, cohort=[sites[0].card, sites[2].card])
        victim, accomplice = (
            sealed.seal(np.zeros(self.SIZE), sites[0]),
            pair.seal(np.zeros(self.SIZE), sites[2]),
        )
        self.assert_uniform(self.words(added([victim, accomplice]), KEYS, terms=2))

    @pytest.mark.parametrize("changed", ["group", "secret"])
    def test_dealing_different_keys_leaves_masks_that_never_cancel(self, changed):
        sites = cohort_of(2)
        sealed = sum_for(sites, self.SIZE)
        other = KEYS.but(**{changed: getattr(RunKeys.fresh(), changed)})
        first = self.words(sealed.seal(np.zeros(self.SIZE), sites[0]), KEYS)
        second = self.words(replace(sealed, keys=other).seal(np.zeros(self.SIZE), sites[1]), other)
        self.assert_uniform(first + second)
        assert not (first + self.words(sealed.seal(np.zeros(self.SIZE), sites[1]), KEYS)).any()


def test_a_roster_refuses_one_key_under_two_names():
    lead, site = Identity("lead", "lead"), Identity("a", "site")
    with pytest.raises(ValueError, match="same key"):
        Roster(cards=(lead.card, site.card, site.card.but(name="b")))
