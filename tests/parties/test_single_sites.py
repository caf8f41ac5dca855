"""Runs in which sites answer by themselves, at their own pace, or as a drawn share."""

import pytest
from parties.world import SITES, HandWritten, Killed, World, charged_once

from confide.analyses.pipeline import schedule_of
from confide.errors import ConfideError
from confide.kernel.messages import Harvest, Job
from confide.parties import courier
from confide.parties.courier import Hopeless
from confide.parties.hub import Hub
from confide.study import load_study

FIVE = (*SITES, "douglas", "elm")
ASYNC = {"method": "fedasync", "rounds": 3}


def trained(world):
    return [world.releases(name)["training"] for name in world.sites]


def hold_back(world, site):
    """`site` does not answer its first round until the others have made all of theirs."""

    def before(job):
        others = [world.releases(name)["training"] for name in world.sites if name != site]
        world.down = {site} if Job.from_bytes(job).apart and min(others) < ASYNC["rounds"] else set()

    world.before = before


@pytest.mark.parametrize(
    "training", [{"method": "ciil", "rounds": 2}, {"method": "median", "rounds": 2}, ASYNC], ids=str
)
def test_all_parties_may_be_killed_after_every_release(world, training):
    study, answered, kills = world.approved(training=training), 0, 0

    def die_at_each_new_release(job):
        nonlocal answered
        if sum(trained(world)) > answered:
            answered = sum(trained(world))
            raise Killed

    world.after = die_at_each_new_release
    while True:
        try:
            world.run(study)
            break
        except Killed:
            kills, world.hub = kills + 1, Hub(world.roster)
            world.restart("birch")
    assert kills >= 2 and all(charged_once(steward, study) for steward in world.stewards.values())


def test_a_replay_keeps_the_order_in_which_answers_came(world):
    study = world.approved(training=ASYNC)
    hold_back(world, "ash")
    first = world.lead(study).run()
    assert trained(world) == [1, 3, 3]
    world.before = lambda job: pytest.fail("a replay asks nothing")
    assert world.lead(study).run().files() == first.files()


def test_a_letter_goes_to_the_hub_once_unless_the_hub_restarts(world):
    study, sent = world.approved(training=ASYNC), []
    hold_back(world, "ash")

    def after(job):
        if (parsed := Job.from_bytes(job)).apart:
            sent.append(bool(parsed.addressed().get("ash")))
            world.hub = Hub(world.roster) if len(sent) == 3 else world.hub

    world.after = after
    world.run(study)
    assert sent[:6] == [True, False, False, False, True, False] and trained(world) == [1, 3, 3]


def test_letters_too_large_for_one_job_go_in_several(world, monkeypatch):
    monkeypatch.setattr(courier, "MAX_MESSAGE_BYTES", 2)
    study, jobs = world.approved(training={"method": "median", "rounds": 2}), []
    world.before = lambda job: jobs.append(Job.from_bytes(job))
    world.run(study)
    assert max(sum(map(bool, job.letters)) for job in jobs if job.apart) == 1
    assert charged_once(world.ash, study)


def test_a_hub_that_passes_off_one_sites_upload_as_anothers_is_caught(world):
    study, totals = world.approved(training=ASYNC), []

    def swap(job):
        if Job.from_bytes(job).apart:
            totals.append((harvest := Harvest.from_bytes(world.seen[-1])).total)
            world.seen[-1] = harvest.but(total=totals[0]).to_bytes()

    world.after = swap
    with pytest.raises(Hopeless, match="failed its check"):
        world.run(study)


def test_a_revoked_approval_stops_the_others_at_once(world):
    study = world.approved(training={**ASYNC, "rounds": 10})

    def revoke(job):
        if trained(world) == [1, 1, 1]:
            world.stewards["cedar"].revoke(1)
            world.after = lambda job: None

    world.after = revoke
    with pytest.raises(Hopeless, match="cedar did not answer: its steward revoked"):
        world.run(study)
    assert max(trained(world)) <= 3


@pytest.fixture
def five(tmp_path):
    return World(tmp_path, FIVE, patients=100)


def smallest_cohort(world, study, phase="training"):
    """The fewest sites with which a request gets past the gate's check of its cohort."""
    lead = HandWritten(world, study)
    cohorts = (dict(list(lead.cohort.items())[:size]) for size in range(1, 6))
    codes = [lead.code(lead.request(phase=phase, cohort=cohort, query=b"")) for cohort in cohorts]
    assert codes[-1] == "query"
    return codes.index("query") + 1


@pytest.mark.parametrize(
    ("training", "phase", "fewest"),
    [
        ({}, "training", 5),
        ({"site_share": 0.8}, "training", 4),
        ({"site_share": 0.1}, "training", 3),
        ({"site_share": 0.1}, "moments", 5),
    ],
)
def test_the_gate_allows_a_smaller_cohort_only_as_approved(five, training, phase, fewest):
    study = five.approved(training={"method": "fedavg", **training})
    assert smallest_cohort(five, study, phase) == fewest


def test_a_share_below_the_sites_policy_is_refused_at_approval_and_at_the_gate(five):
    study = five.approved(training={"method": "fedavg", "site_share": 0.5})
    lead = HandWritten(five, study)
    five.policy(min_sites=4)
    cohort = dict(list(lead.cohort.items())[:3])
    assert lead.code(lead.request(phase="training", cohort=cohort, query=b"")) == "few sites"
    with pytest.raises(ConfideError, match="a round adds up 3 sites, and this site's policy needs 4"):
        five.ash.approve(five.study(name="other", training={"method": "fedavg", "site_share": 0.5}))


def test_a_drawn_site_pays_for_its_own_rounds_with_the_noise_of_all(five):
    study = five.approved(training={"method": "fedavg", "site_share": 0.5})
    five.run(study)
    assert sum(trained(five)) == 3 * 5
    noises = (
        schedule_of(load_study(each)).terms("training", sites=3).noise_multiplier
        for each in (study, five.study(training={"method": "fedavg"}))
    )
    assert next(noises) == next(noises)


def test_an_exact_study_with_a_share_is_named_as_showing_single_sites(five):
    study = five.approved(epsilon=float("inf"), training={"method": "fedavg", "site_share": 0.5})
    assert schedule_of(load_study(study)).phases["training"].alone
    five.run(study)
    assert sum(trained(five)) == 3 * 5
