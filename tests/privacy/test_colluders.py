"""The noise that is left once the colluders have taken out their own."""

import pytest
from support import cohorts

from confide.analyses import pipeline
from confide.federation.census import Census


@pytest.mark.parametrize(("sites", "colluders", "honest"), [(1, 1, 1), (2, 1, 1), (3, 1, 2), (10, 4, 6)])
def test_the_sites_that_do_not_collude_add_the_full_noise(sites, colluders, honest):
    schedule = pipeline.schedule_of(cohorts.study(privacy={"epsilon": 1, "colluding_sites": colluders}))
    terms = schedule.terms("census", sites=sites)
    assert Census().site_noise(terms) ** 2 * honest == pytest.approx(terms.noise_multiplier**2)
