"""An asynchronous run through real processes."""

import signal

import pytest
from network.processes import start_lead, until
from parties.world import write_study


@pytest.mark.slow
def test_the_others_train_on_while_one_site_stands_still_and_a_killed_lead_resumes(consortium):
    study = write_study(consortium.folder, name="asynchronous", training={"method": "fedasync", "rounds": 40})
    consortium.approve(study)

    def trained():
        ledgers = (steward.ledger for steward in consortium.stewards.values())
        return [ledger.releases(ledger.approvals()[-1].id)["training"] for ledger in ledgers]

    start_lead(consortium, study)
    until(lambda: trained()[0])
    consortium.processes["ash"].send_signal(signal.SIGSTOP)
    try:
        until(lambda: trained()[1] > 10)
        consortium.kill("lead")
        lead = start_lead(consortium, study)
        until(lambda: trained()[1:] == [40, 40])
    finally:
        consortium.processes["ash"].send_signal(signal.SIGCONT)
    until(lambda: lead.poll() is not None)
    assert lead.returncode == 0 and (study.with_suffix("") / "model.safetensors").exists()
    assert trained()[0] < 40 and trained()[1:] == [40, 40]
    assert all(steward.verify() for steward in consortium.stewards.values())
