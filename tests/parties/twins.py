"""One real site under several record sets, with the same keys, noise and greeting, so one letter suits them all."""

import warnings
from dataclasses import replace
from typing import NamedTuple

from support.neighbours import SPLIT_KEY, record_sets

from confide.kernel.ledger import Ledger
from confide.kernel.messages import Note, Offer, Private, Reply, Signed
from confide.kernel.randomness import Randomness
from confide.kernel.sealing.sums import RunKeys
from confide.network.local import Consortium

RUN = b"r" * 16


class Outcome(NamedTuple):
    """All that a letter did. `size` is the reply's, in bytes."""

    code: str
    size: int
    state: list
    charged: dict
    content: bytes
    upload: tuple

    @property
    def public(self):
        return self[:4]


class Twins:
    """`records` has the record sets of the site `name`, whose steward has approved the consortium's study."""

    def __init__(self, consortium, records, name="ash"):
        self.consortium, self.name, self.records = consortium, name, records
        self.study, self.keys = consortium.proposal.study, RunKeys.fresh()
        self.cohort = {site: site.encode() for site in consortium.sites}
        self.site = replace(consortium.sites[name], split_key=SPLIT_KEY)
        self.offer = Offer(
            roster=consortium.roster.fingerprint, run=RUN, proposal=consortium.proposal, keys=self.keys
        )
        self.site.approve(consortium.proposal, lambda: next(iter(records.values())))

    @classmethod
    def of(cls, study):
        return cls(Consortium(study, ["ash", "birch", "cedar"], bytes(32)), record_sets(study))

    def start(self):
        assert self.keep(self.letter("offer", self.offer.to_bytes())).code == "ok"
        session = self.site.ledger.tied(RUN)[1]
        self.site.ledger.tie(1, RUN, session.but(greeting=self.cohort[self.name]))
        return self

    def letter(self, kind, content):
        if kind == "offer":
            return self.signed(kind, self.site.identity.card.seal(content))
        return self.signed(kind, Private.hide(RUN, self.keys, content).to_bytes())

    def signed(self, kind, body):
        return Signed.by(self.consortium.lead, kind, body).to_bytes()

    def keep(self, letter):
        """Have the first record set answer, and go on from there with all of them."""
        return self._send(self.site.ledger, next(iter(self.records.values())), letter)

    def alike(self, letter, lie="", *, sized=True):
        """The outcome by record set, which must agree in all that is not sealed. The site stays as it was."""
        outcomes = {}
        for label, records in self.records.items():
            ledger = Ledger(self.site.identity.secret)
            self.site.ledger.database.connection.backup(ledger.database.connection)
            ledger.anchor()
            outcomes[label] = self._send(ledger, records, letter)
        first, *others = (each if sized else each._replace(size=0) for each in outcomes.values())
        assert all(other.public == first.public for other in others), f"{lie}: it depends on the records"
        assert first.code != "failed", f"{lie}: it was not checked"
        assert first.code == "ok" or not (first.content or first.upload), f"{lie}: a refusal says more"
        return outcomes

    def _send(self, ledger, records, letter):
        vault = replace(self.site.vault, fixed={1: records}, results={}, files={})
        with warnings.catch_warnings(action="error"):
            sent = replace(self.site, ledger=ledger, vault=vault, random=Randomness(bytes(32))).handle(letter)
        reply = Reply.from_bytes(sent)
        note, state = Note.from_bytes(reply.note.body), [approval.state for approval in ledger.approvals()]
        return Outcome(note.code, len(sent), state, ledger.approval(1).spent, note.content, reply.upload)
