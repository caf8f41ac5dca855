"""Parties that differ in version, schedule, size, grid or noise get a clear refusal, and never a wrong total."""

from dataclasses import replace

import pytest
from parties.world import HandWritten, Killed

from confide.analyses.pipeline import schedule_of
from confide.errors import RunError
from confide.kernel import messages
from confide.kernel.gate import Gate
from confide.kernel.messages import Harvest
from confide.kernel.query import Query
from confide.kernel.schedule import Schedule
from confide.parties import disk_vault
from confide.parties import site as site_module
from confide.version import VERSION


def other_schedule(study):
    phases = schedule_of(study).phases
    return Schedule(study, phases | {"census": replace(phases["census"], share=1.1 * phases["census"].share)})


def gate_with_other_schedule(*given):
    return Gate(*(other_schedule(each.study) if isinstance(each, Schedule) else each for each in given))


def with_patch(world, monkeypatch, *patches):
    """Only `ash` runs with these."""
    handle = world.sites["ash"].handle

    def patched(letter):
        with monkeypatch.context() as patch:
            for each in patches:
                patch.setattr(*each)
            return handle(letter)

    world.sites["ash"].handle = patched


site_noise = Query.site_noise


@pytest.mark.parametrize(
    "patch",
    [
        (site_module, "Gate", gate_with_other_schedule),
        (Query, "site_noise", lambda *given: 0.99 * site_noise(*given)),
    ],
    ids=["another schedule", "less noise"],
)
def test_a_site_that_works_out_other_noise_fails_the_check(world, monkeypatch, patch):
    with_patch(world, monkeypatch, patch)
    with pytest.raises(RunError, match="failed its check"):
        world.run(world.approved())


def test_a_site_that_approved_another_schedule_is_named_before_anything_is_spent(world, monkeypatch):
    study = world.study()
    with monkeypatch.context() as patch:
        patch.setattr(site_module, "schedule_of", other_schedule)
        world.ash.approve(study)
    for name in ("birch", "cedar"):
        world.stewards[name].approve(study)
    with_patch(world, monkeypatch, (site_module, "schedule_of", other_schedule))
    with pytest.raises(RunError, match="ash works out other releases or other noise"):
        world.run(study)
    assert not world.releases("birch")


def test_an_approval_lapses_when_the_site_derives_another_schedule(world, monkeypatch):
    with_patch(world, monkeypatch, (site_module, "schedule_of", other_schedule))
    with pytest.raises(RunError, match="ash did not answer: its approval lapsed"):
        world.run(world.approved())
    assert world.ash.studies()[0]["state"] == "lapsed" and world.ash.budget()["used"] == 0


def test_an_upgrade_in_mid_run_keeps_the_charges_and_frees_the_rest(world, steward, monkeypatch):
    def kill(job):
        if world.releases().total() == 3:
            raise Killed

    world.before, study = kill, world.approved()
    promised = world.ash.budget()["used"]
    with pytest.raises(Killed):
        world.run(study)
    monkeypatch.setattr(disk_vault, "VERSION", "9.0")
    assert "Study 1 has lapsed: it was approved under another version" in steward("list", "--all")
    assert 0 < world.ash.budget()["used"] < promised / 2 and not list(world.folder.glob("ash/records/*"))


def test_each_partys_version_is_shown(world, steward, monkeypatch):
    HandWritten(world, study := world.study())
    assert f"This site runs Confide {VERSION}, and the lead proposed it with {VERSION}" in steward("show", 1)

    def newer_note(**fields):
        return messages.Note(**fields, version="9.0")

    with_patch(world, monkeypatch, (site_module, "VERSION", "9.0"), (site_module, "Note", newer_note))
    with pytest.raises(RunError, match=f"ash did not answer: it runs Confide 9.0, and the lead {VERSION}"):
        world.run(study)
    world.exchange = lambda job: Harvest(version="8.0").to_bytes()
    with pytest.raises(RunError, match=f"The hub runs Confide 8.0, and the lead {VERSION}"):
        world.run(study)
