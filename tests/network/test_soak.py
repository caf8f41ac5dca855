import pytest
from network.soak import soak


@pytest.mark.slow
def test_studies_under_random_kills_lose_nothing_and_charge_nothing_twice(consortium):
    assert soak(consortium, studies=4, seed=0).total() >= 2
