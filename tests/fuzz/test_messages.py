"""Whatever arrives, a site answers with a fixed code, the hub goes on, and the lead stops with one message."""

import json

import numpy as np
import pytest
from fuzz.mutations import NUMBERS, SHAPES, TEXTS, as_json, damaged, damaged_file, mutants, read_or_refused
from hypothesis import given, settings
from hypothesis import strategies as st
from parties.world import HandWritten

from confide.kernel import messages
from confide.kernel.messages import REASONS, Delivery, Harvest, Job, Offer, Private, Signed
from confide.parties.courier import Courier
from confide.parties.hub import Hub
from confide.parties.receipt_box import ReceiptBox
from confide.values import pack, unpack


def packs(value):
    try:
        return bool(pack(value))
    except (AttributeError, ValueError, OverflowError):
        return False


ARRAYS = [np.zeros(0), np.zeros((2, 2), np.float32), np.array([np.nan]), np.array(1e300)]
ODD = [*filter(packs, [*NUMBERS, *TEXTS, *SHAPES]), b"", bytes(16), bytes(32), b"\xff" * 70_000, *ARRAYS]


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(inner) for key, inner in value.items()}
    return list(map(as_lists, value)) if isinstance(value, tuple) else value


def versions_of(message):
    return mutants(as_lists(unpack(message)), ODD).map(lambda plain: packs(plain) and pack(plain)).filter(
        bool
    ) | damaged(message)


@pytest.fixture(scope="module")
def lead(world):
    return HandWritten(world, world.approved())


@pytest.fixture(scope="module")
def exchange(world, lead):
    """A job that every site has answered, and the harvest."""
    job = Job(sites=tuple(world.sites), letters=(lead.request(),)).to_bytes()
    return job, world.exchange(job), dict(world.replies)


def content_of(lead, letter):
    return Private.from_bytes(Signed.from_bytes(letter).body).reveal(lead.keys)


def foreseen(code):
    """`failed` stands for an exception that nothing expected."""
    return code == "ok" or code in REASONS.keys() - {"failed"}


@given(data=st.data())
def test_a_changed_letter_is_refused(lead, data):
    letter = lead.request()
    changed = data.draw(versions_of(letter))
    assert lead.code(changed) in ("malformed", "signature") or unpack(changed) == unpack(letter)


@pytest.mark.parametrize("kind", ["envelope", "request", "vertical", "delivery"])
@settings(max_examples=60)
@given(data=st.data())
def test_whatever_the_lead_signs_gets_a_foreseen_code(world, lead, exchange, kind, data):
    request = Job.from_bytes(exchange[0]).letters[0]
    if kind == "envelope":
        body = data.draw(versions_of(Signed.from_bytes(request).body))
        letter = Signed.by(world.identity, "request", body).to_bytes()
    else:
        files = Delivery(files={"model.json": b"{}", "metrics.json": b"{}"}).to_bytes()
        letter = lead.letter(
            data.draw(versions_of(files if kind == "delivery" else content_of(lead, request))), kind
        )
    if kind != "delivery" or content_of(lead, letter) != Delivery(files={}).to_bytes():
        assert foreseen(lead.code(letter))


@settings(max_examples=150)
@given(data=st.data())
def test_any_offer_gets_a_foreseen_code(world, lead, data):
    offer = Offer(roster=world.roster.fingerprint, run=b"o" * 16, proposal=lead.proposal, keys=lead.keys)
    documents = damaged_file(json.loads(lead.proposal.document), as_json).map(
        lambda raw: raw.decode(errors="ignore")
    )
    proposed = documents.map(lambda text: offer.but(proposal=offer.proposal.but(document=text)).to_bytes())
    sealed = world.roster.sites["ash"].seal(data.draw(proposed | versions_of(offer.to_bytes())))
    assert foreseen(lead.code(Signed.by(world.identity, "offer", sealed).to_bytes()))


@given(data=st.data())
def test_the_hub_refuses_a_damaged_job_or_takes_it(world, exchange, data):
    hub = Hub(world.roster)
    try:
        assert hub.take(data.draw(versions_of(exchange[0]))).keys() <= world.sites.keys()
    except ValueError:
        assert not hub.awaited
    assert not Harvest.from_bytes(hub.harvest([])).total


@given(data=st.data())
def test_a_damaged_reply_never_enters_a_total(world, exchange, data):
    (job, whole, replies), hub = exchange, Hub(world.roster)
    hub.take(job)
    for site, reply in (replies | {"ash": data.draw(versions_of(replies["ash"]))}).items():
        hub.receive(site, reply)
    assert Harvest.from_bytes(hub.harvest([])).total in ((), Harvest.from_bytes(whole).total)


@given(data=st.data())
def test_a_damaged_harvest_stops_the_lead_with_one_message_or_keeps_the_sites_words(world, exchange, data):
    harvest, letters = data.draw(versions_of(exchange[1])), Job.from_bytes(exchange[0]).addressed()

    def collected(answer):
        link = type("Link", (), {"worth_waiting": False, "exchange": lambda self, job: answer})()
        return (
            Courier(world.roster, link, lambda reasons: None, 0, ReceiptBox())
            .collect(letters, may_lose=0)
            .contents
        )

    assert read_or_refused(lambda: collected(harvest)) in (None, collected(exchange[1]))


@given(data=st.data())
def test_bytes_around_an_array_unpack_or_are_malformed(data):
    content = data.draw(damaged(pack({"files": {"a": np.arange(6.0).reshape(2, 3)}})) | st.binary())
    try:
        assert not messages.parsed(Delivery, content).files
    except messages.Refusal as refusal:
        assert refusal.code == "malformed"


def test_the_longest_list_of_a_vertical_study_fits_a_message():
    names = tuple(map(str, range(500_000)))
    assert unpack(pack({"names": names}))["names"] == names
