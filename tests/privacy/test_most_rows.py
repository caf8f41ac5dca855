"""Under DP a patient contributes a bounded number of rows, which no other patient has a say in."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cohorts

from confide.kernel.patients.parts import bounded, split
from confide.kernel.patients.records import Records
from confide.kernel.patients.stack import Stack

REAL, SYNTHETIC, NO_OUTCOME = range(3)
ROWS = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from([REAL, SYNTHETIC, NO_OUTCOME])), max_size=60
)


def study_with(most, epsilon=1.0):
    return cohorts.study(
        privacy={"epsilon": epsilon, "max_rows": most}, data={"patient": "id", "split": [1, 0, 0]}
    )


def records_of(rows):
    """A row's feature and array hold its number."""
    numbers, kinds = np.arange(len(rows), dtype=float)[:, None], np.array([kind for _, kind in rows])
    names = pl.Series([name for name, _ in rows], dtype=pl.String)
    targets = np.where(kinds == NO_OUTCOME, np.nan, 1)[:, None]
    return Records(numbers, targets, names, {"days": Stack.of(numbers)}, kinds == SYNTHETIC)


def numbers_in(records):
    return records.features[:, 0].astype(int).tolist()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(ROWS, st.integers(1, 12))
def test_each_patient_keeps_their_most_useful_rows_whoever_else_is_there(rows, most):
    study, records = study_with(most), records_of(rows)
    kept = bounded(study, records)
    numbers = numbers_in(kept)
    assert numbers == sorted(set(numbers)) == kept.arrays["days"][:][:, 0].tolist()
    assert bounded(study, kept) is kept
    for name in "abc":
        own = [number for number, row in enumerate(rows) if row[0] == name]
        alone = numbers_in(bounded(study, records.take(np.array(own, np.intp))))
        assert alone == [number for number in numbers if number in own]
        assert sorted(rows[number][1] for number in alone) == sorted(rows[number][1] for number in own)[:most]


@pytest.mark.parametrize("period", [2, 7, 24])
def test_the_rows_cover_the_whole_record_and_every_phase_of_a_cycle(period):
    numbers = np.array(numbers_in(bounded(study_with(50), records_of([("a", REAL)] * 50 * period))))
    assert (numbers // period).tolist() == list(range(50))
    assert np.abs(np.bincount(numbers % period, minlength=period) - 50 / period).max() < 2


@pytest.mark.parametrize(("epsilon", "rows"), [(1.0, [3, 5]), (math.inf, [3, 2000])])
def test_queries_see_only_the_bounded_rows_unless_the_study_is_exact(epsilon, rows):
    records = records_of([("a", REAL)] * 2000 + [("b", REAL)] * 3 + [("c", NO_OUTCOME)] * 9)
    train = split(study_with(5, epsilon), records, bytes(32))["train"]
    assert sorted(np.bincount(train.patient)) == rows and train.without_outcome == 1
