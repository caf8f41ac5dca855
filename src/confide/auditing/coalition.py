"""A lead, the hub and the colluding sites, who together question real sites through their letters."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from confide.analyses.pipeline import schedule_of
from confide.federation.steps import Ask
from confide.kernel.messages import (
    Offer,
    Refusal,
    Reply,
    Request,
    private_letter,
    read_note,
)
from confide.kernel.patients.records import Records
from confide.kernel.sealing import ckks
from confide.kernel.sealing.streams import digest
from confide.kernel.sealing.sums import RunKeys, SealedSum
from confide.network.local import Consortium
from confide.study import Study
from confide.values import Vector

# The lead sets the steps of a local epoch. Two make the site sample, and leave the canary easy to see.
_BATCHES = 2


def batches_for(study: Study) -> int:
    return _BATCHES if schedule_of(study).trains_locally else 1


def sites_for(study: Study) -> int:
    """The colluders and two more, so that the noise is split. A third makes it plainer if local steps split it."""
    summed = any(not (phase.query.one_step or phase.alone) for phase in schedule_of(study).phases.values())
    return max(3, study.privacy.colluding_sites + 2 + summed, study.training.min_sites or 0)


class Coalition:
    """The first site holds `records`, and the other honest ones nobody. All noise follows from `secret`.

    A colluder uploads zeros, which is the same as taking its answer and its noise out of the total.
    """

    def __init__(self, study: Study, records: Records, secret: bytes) -> None:
        self._schedule, self._batches = schedule_of(study), batches_for(study)
        self._names = [f"site-{index:03}" for index in range(sites_for(study))]
        self._honest = self._names[: len(self._names) - study.privacy.colluding_sites]
        self._parties = Consortium(study, self._names, secret)
        self._keys, self._steps = RunKeys.fresh(), count(1)
        self._run, self._nonces = b"", dict.fromkeys(self._names, bytes(16))
        self.records = records

    @property
    def split_key(self) -> bytes:
        return self._parties.split_key

    @contextmanager
    def approval(self) -> Iterator[None]:
        """One run, which each honest site's steward approves afresh."""
        parties, self._run, approvals = self._parties, os.urandom(16), {}
        offer = Offer(
            roster=parties.roster.fingerprint, run=self._run, proposal=parties.proposal, keys=self._keys
        )
        for name in self._honest:
            own = self.records if name == self._names[0] else self.records.take(np.zeros(0, np.intp))
            approvals[name] = parties.sites[name].approve(parties.proposal, lambda: own)  # noqa: B023
            self._nonces[name] = self._send(name, offer.letter(parties.lead, parties.roster.sites[name]))[0]
        yield
        for name, approval in approvals.items():
            parties.sites[name].close(approval, "abandoned")

    def total(self, ask: Ask) -> tuple[Vector, float]:
        """The honest sites' sum as the lead opens it, and the step of its grid.

        Local training is priced as if the lead saw the site's own answer, so there all others upload zeros.
        """
        cohort, identifier, letter = self._request(ask)
        terms = self._schedule.terms(
            ask.phase, sites=len(cohort), batches=self._batches, candidate=ask.candidate
        )
        cards, grid = [self._parties.roster.sites[name] for name in cohort], ask.query.grid(terms)
        sealed, total = (
            SealedSum(self._keys, identifier, cards, ask.query.size(terms.study), grid),
            ckks.Sum(),
        )
        honest = self._honest if ask.query.one_step else self._honest[:1]
        for name in cohort:
            if name in honest:
                total.add(self._send(name, letter)[1])
            else:
                total.add(sealed.seal(np.zeros(sealed.size), self._parties.sites[name].identity))
        return sealed.open(total.blocks()), grid.step

    def answers_until_spent(self, ask: Ask, most: int) -> int:
        """How many more times the first site answers under this approval, up to `most`."""
        with _refusals_unlogged():
            for answered in range(most):
                try:
                    self._send(self._names[0], self._request(ask)[2])
                except Refusal as refusal:
                    if refusal.code != "spent":
                        raise
                    return answered
        return most

    def _request(self, ask: Ask) -> tuple[list[str], bytes, bytes]:
        cohort = self._names[:1] if self._schedule.phases[ask.phase].alone else self._names
        request = Request(
            proposal=self._parties.proposal.digest,
            step=next(self._steps),
            phase=ask.phase,
            query=ask.query.to_bytes(),
            cohort={name: self._nonces[name] for name in cohort},
            batches=self._batches,
            candidate=ask.candidate,
        ).to_bytes()
        letter = private_letter(self._parties.lead, "request", self._run, self._keys, request)
        return cohort, digest(request, self._parties.roster.fingerprint), letter

    def _send(self, name: str, letter: bytes) -> tuple[bytes, ckks.Blocks]:
        reply = Reply.from_bytes(self._parties.sites[name].handle(letter))
        note = read_note(reply.note, self._parties.roster.sites[name], digest(letter))
        if note.code != "ok":
            raise Refusal(note.code)
        return note.content, reply.upload


@contextmanager
def _refusals_unlogged() -> Iterator[None]:
    """A refusal that the audit sets out to get is no news for the steward."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    log = logging.getLogger("confide.site")
    log.addFilter(is_error)
    try:
        yield
    finally:
        log.removeFilter(is_error)
