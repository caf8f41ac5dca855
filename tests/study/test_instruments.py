import numpy as np
import polars as pl
import pytest

from confide.data.loading import load_records
from confide.outcomes.binary import Binary
from confide.study import parse_study
from confide.study.instruments import INSTRUMENTS, answer_in_words

SCALES = ("depression", "anxiety", "stress")


def items(instrument):
    return [f"q{item + 1}" for item in range(next(iter(INSTRUMENTS[instrument].values())).length)]


def scores(instrument, rows, scale=None):
    outcome = {"instrument": instrument, "items": items(instrument), "scale": scale, "kind": "score"}
    document = {"name": "t", "outcomes": {"o": outcome}, "features": {"x": {"range": [0, 1]}}}
    study = parse_study(document | {"privacy": {"epsilon": 1}})
    frame = pl.DataFrame(rows, schema=items(instrument), orient="row").with_columns(x=0)
    return np.round(load_records(study, frame).records.targets[:, 0] * study.heads[0].range[1], 6)


@pytest.mark.parametrize(
    ("instrument", "zeros", "ones"),
    [("phq9", 0, 9), ("phq8", 0, 8), ("gad7", 0, 7), ("cesd", 12, 24), ("pss10", 16, 18), ("madrs", 0, 10)],
)
def test_uniform_answers_give_the_published_totals(instrument, zeros, ones):
    count = len(items(instrument))
    assert scores(instrument, [[0] * count, [1] * count]).tolist() == [zeros, ones]


@pytest.mark.parametrize(
    ("instrument", "reversed_items"), [("cesd", [4, 8, 12, 16]), ("pss10", [4, 5, 7, 8])]
)
def test_only_the_reversed_items_lower_a_score(instrument, reversed_items):
    each = scores(instrument, np.eye(len(items(instrument)), dtype=int))
    assert (np.flatnonzero(each == each.min()) + 1).tolist() == reversed_items


@pytest.mark.parametrize(("instrument", "weight"), [("dass21", 2), ("dass42", 1)])
def test_each_dass_item_counts_in_one_scale_and_all_ones_give_14(instrument, weight):
    each = np.array(
        [scores(instrument, np.eye(len(items(instrument)), dtype=int), scale) for scale in SCALES]
    )
    assert (each.sum(axis=0) == weight).all() and (each.sum(axis=1) == 14).all()
    assert (np.flatnonzero(each[0])[:7] + 1).tolist() == [3, 5, 10, 13, 16, 17, 21]


@pytest.mark.parametrize(
    ("instrument", "scale", "cutoff"),
    [
        ("phq9", None, 10),
        ("gad7", None, 10),
        ("cesd", None, 16),
        *zip(["dass21"] * 3, SCALES, (10, 8, 15), strict=True),
    ],
)
def test_an_instrument_brings_its_usual_cutoff(instrument, scale, cutoff):
    assert Binary(instrument=instrument, items=items(instrument), scale=scale).heads("o")[0].cutoff == cutoff


@pytest.mark.parametrize(
    ("instrument", "words", "answer"),
    [
        ("dass21", "applied to me to a considerable degree, or a good part of time", 2),
        ("dass42", "applied to me very much or most of the time", 3),
        ("cesd", "rarely or none of the time (less than 1 day)", 0),
        ("cesd", "most or all of the time (5-7 days)", 3),
        ("pss10", "almost never", 1),
        ("pss10", "often", None),
        ("madrs", "never", None),
    ],
)
def test_response_options_belong_to_their_instrument(instrument, words, answer):
    assert answer_in_words(instrument, words) == answer


@pytest.mark.parametrize(
    ("scale", "ones"),
    [
        ("anhedonia", 0.707),
        ("asociality", 2.289),
        ("avolition", 1.868),
        ("blunted_affect", 4.548),
        ("alogia", 1.62),
        ("map", 4.458),
        ("exp", 6.002),
        ("total", 16),
    ],
)
def test_uniform_sans_answers_give_the_sum_of_the_loadings(scale, ones):
    assert scores("sans", [[0] * 25, [1] * 25, [5] * 25], scale) == pytest.approx([0, ones, 5 * ones])


def test_the_sans_total_leaves_out_the_global_ratings_and_attention():
    unscored = np.flatnonzero(scores("sans", np.eye(25, dtype=int), "total") == 0) + 1
    assert unscored.tolist() == [6, 8, 10, 13, 17, 22, 23, 24, 25]
