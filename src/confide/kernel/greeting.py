"""A site's answer to an offer, which binds the run to its schedule and carries receipts between the sites.

Every request repeats the greeting of each site that must answer, and a site answers only if its own is unchanged.
A total opens only when all sites answered one request. So a lead cannot take a receipt out and still get a total.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields

from pydantic import Field

from confide.kernel.ledger import Ledger
from confide.kernel.messages import Proposal, Refusal
from confide.kernel.schedule import Schedule
from confide.kernel.sealing.streams import digest
from confide.values import Value

# Each site returns the receipts of this many others, which are the next in the order of their names.
_SITES_VOUCHED_FOR = 2


class Greeting(Value):
    """`nonce` is fresh for each run. `receipt` is the site's own, and `returned` has those that it keeps for others."""

    nonce: bytes
    schedule: str
    receipt: bytes = Field(max_length=1000)
    returned: dict[str, tuple[bytes, ...]]


def schedule_digest(schedule: Schedule) -> str:
    """Stands for the releases and the noise that this installation derives from the study."""

    def worded(value: object) -> str:
        return f"{value:.9g}" if isinstance(value, float) else getattr(value, "__name__", str(value))

    words = [worded(schedule.noise), worded(schedule.spares)]
    for name, phase in schedule.phases.items():
        words += [name, *(worded(getattr(phase, field.name)) for field in fields(phase))]
    return digest(*words).hex()


def greet(ledger: Ledger, site: str, proposal: Proposal, schedule: Schedule) -> bytes:
    place = proposal.sites.index(site)
    others = proposal.sites[place + 1 :] + proposal.sites[:place]
    return Greeting(
        nonce=os.urandom(16),
        schedule=schedule_digest(schedule),
        receipt=ledger.receipt(),
        returned={other: ledger.receipts_of(other) for other in others[:_SITES_VOUCHED_FOR]},
    ).to_bytes()


def hear(ledger: Ledger, site: str, approval: int, greetings: Mapping[str, bytes]) -> None:
    """Check this site's ledger against the receipts that the others return, and keep theirs."""
    heard = {}
    for other in greetings.keys() - {site}:
        # No site answers a request that holds such bytes as its greeting, so they open no total.
        with suppress(ValueError):
            heard[other] = Greeting.from_bytes(greetings[other])
    ledger.compare(receipt for greeting in heard.values() for receipt in greeting.returned.get(site, ()))
    if not ledger.keep_receipts(approval, {other: greeting.receipt for other, greeting in heard.items()}):
        raise Refusal("altered")
