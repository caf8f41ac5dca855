"""A site: it keeps proposals for its steward, and passes approved requests to the gate."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag

from confide.errors import ConfideError
from confide.methods.personal import personalise
from confide.methods.pipeline import schedule_of
from confide.parties import consent, messages
from confide.parties.gate import Gate
from confide.parties.ledger import Approval, Ledger, State
from confide.parties.messages import Delivery, Note, Offer, Private, Proposal, Refusal, Reply, Signed, parsed
from confide.parties.vault import Vault
from confide.parties.vertical import gate as vertical
from confide.privacy.randomness import Randomness
from confide.records.parts import split
from confide.records.records import Records
from confide.results.personal import Personal
from confide.results.result import Result
from confide.sealing.ckks import Blocks
from confide.sealing.identity import Identity, Roster
from confide.sealing.streams import digest
from confide.sealing.sums import RunKeys
from confide.study import Study
from confide.wording import escaped

MAX_PENDING = 100
_LONGEST_DETAIL = 1000
log = logging.getLogger("confide.site")


@dataclass
class Site:
    identity: Identity
    roster: Roster
    ledger: Ledger
    vault: Vault
    split_key: bytes
    random: Randomness = field(default_factory=Randomness)
    _gate: tuple[Approval, Gate] | None = field(default=None, init=False, repr=False)

    def handle(self, letter: bytes) -> bytes:
        """The reply to any bytes. A failure leaves as a fixed code, and its details stay in the log."""
        code, content, upload = "ok", b"", Blocks()
        try:
            signed = self._open(letter)
            if signed.kind == "offer":
                content = self._consider(self._unseal(signed))
            elif signed.kind == "request":
                gate, request = self._reveal(signed)
                upload = gate.answer(request, self.vault.policy())
                content = digest(*upload)
            elif signed.kind == "vertical":
                content = vertical.answer(*self._reveal(signed), self.vault, self.split_key)
            elif signed.kind == "delivery":
                self._receive(signed)
            else:
                raise Refusal("malformed")
        except Refusal as refusal:
            code = refusal.code
            if code in ("revoked", "over"):
                self._gate = None
            # The detail may quote the lead, and reaches the steward's terminal.
            detail = escaped(str(refusal)[:_LONGEST_DETAIL])[:_LONGEST_DETAIL]
            log.log(logging.DEBUG if code == "pending" else logging.WARNING, "Not answered: %s.", detail)
        except Exception:
            code = "failed"
            log.exception("A message could not be handled.")
        note = Note(letter=digest(letter), code=code, content=content)
        return Reply(note=Signed.by(self.identity, "note", note.to_bytes()), upload=upload).to_bytes()

    def approve(self, proposal: Proposal, read: Callable[[], Records]) -> int:
        """Check the policy, then read and fix the records, and set the budget aside. Only the steward sees faults."""
        policy, study = self.vault.policy(), proposal.study
        try:
            self._check_sites(proposal)
            policy.check(proposal)
            schedule = schedule_of(study)
            spending = (
                schedule.dearest() if policy.limits(study) and schedule.charges(self.identity.name) else {}
            )
            if study.vertical:
                vertical.check_ready(study, self.vault)
            records = read()
            with self.ledger.transaction():
                approval = self._unspent(proposal) or self.ledger.propose(proposal, self.roster.lead.name)
                if approval.state == "approved":
                    raise ConfideError(f"`{study.name}` is approved already, and has not started.")
                self.ledger.decide(
                    approval.id, "approved", epsilon=str(study.privacy.epsilon), delta=study.privacy.delta
                )
                if spending:
                    self.ledger.reserve(approval.id, spending)
                    policy.check_cap(self.ledger.commitments().values())
                self.vault.fix_records(approval.id, consent.without(records, self.ledger.withdrawn()))
        except Refusal as refusal:
            raise ConfideError(f"`{study.name}` cannot be approved: {refusal}.") from None
        return approval.id

    def close(self, approval: int, state: State, **details: object) -> None:
        """End an approval. What it has released stays charged, and the rest of its budget is free again."""
        self.ledger.decide(approval, state, **details)
        self.vault.drop_records(approval)

    def _open(self, letter: bytes) -> Signed:
        if len(letter) > messages.MAX_MESSAGE_BYTES:
            raise Refusal("oversized")
        signed = parsed(Signed, letter)
        if not signed.is_from(self.roster.lead):
            raise Refusal("signature")
        if signed.protocol != messages.PROTOCOL:
            raise Refusal("version")
        return signed

    def _unseal(self, signed: Signed) -> Offer:
        try:
            return parsed(Offer, self.identity.unseal(signed.body))
        except (InvalidTag, ValueError):
            raise Refusal("roster") from None

    def _consider(self, offer: Offer) -> bytes:
        """This site's nonce for the run, once the steward has approved. One approval is tied to one run."""
        proposal, keys = offer.proposal, offer.keys.to_bytes()
        if offer.roster != self.roster.fingerprint:
            raise Refusal("roster")
        self._check_sites(proposal)
        try:
            schedule_of(proposal.study)
        except (ConfideError, ValueError) as error:
            raise Refusal("study", str(error)) from None
        try:
            # Or each answer would fail after its charge, and the lead could have it computed again and again.
            _ = offer.keys.cipher
        except ValueError:
            raise Refusal("malformed") from None
        with self.ledger.transaction():
            approval = next(iter(self.ledger.approvals(run=offer.run)), None) or self._tie(offer)
            if approval.proposal != proposal.to_bytes() or approval.keys not in (None, keys):
                raise Refusal("altered")
            nonce = approval.nonce or os.urandom(16)
            if approval.state == "approved" and approval.keys is None:
                self.ledger.update(approval.id, roster=offer.roster, keys=keys, nonce=nonce)
        if approval.state in ("pending", "approved"):
            self.vault.policy().check(proposal)
        approval.check_open()
        return nonce

    def _tie(self, offer: Offer) -> Approval:
        approval = self._unspent(offer.proposal)
        if approval is None:
            if len(self.ledger.approvals(state="pending")) >= MAX_PENDING:
                raise Refusal("busy")
            approval = self.ledger.propose(offer.proposal, self.roster.lead.name)
        self.ledger.update(approval.id, run=offer.run, keys=None, nonce=None)
        return self.ledger.approvals(id=approval.id)[0]

    def _unspent(self, proposal: Proposal) -> Approval | None:
        """This proposal's latest entry, if nothing was released under it and it has not ended."""
        for approval in self.ledger.approvals(digest=proposal.digest)[-1:]:
            if approval.state in ("pending", "approved", "refused") and not self.ledger.releases(approval.id):
                return approval
        return None

    def _check_sites(self, proposal: Proposal) -> None:
        if self.identity.name not in proposal.sites or not set(proposal.sites) <= self.roster.sites.keys():
            raise Refusal(
                "cohort", "the study names a site that is not on the roster, or leaves this one out"
            )

    def _reveal(self, signed: Signed) -> tuple[Gate, bytes]:
        private = parsed(Private, signed.body)
        approval = next(iter(self.ledger.approvals(run=private.run)), None)
        if approval is None:
            raise Refusal("unknown run")
        approval.check_open()
        if approval.keys is None:
            raise Refusal("unknown run")
        if self._gate is None or (self._gate[0].id, self._gate[0].keys) != (approval.id, approval.keys):
            proposal, keys = Proposal.from_bytes(approval.proposal), RunKeys.from_bytes(approval.keys)
            gate = Gate(
                self.identity,
                self.roster,
                self.ledger,
                approval.id,
                proposal,
                keys,
                lambda: split(proposal.study, self.vault.records(approval.id), self.split_key),
                self.random,
            )
            self._gate = approval, gate
        try:
            return self._gate[1], private.reveal(self._gate[1].keys)
        except (InvalidTag, ValueError):
            raise Refusal("altered") from None

    def _receive(self, signed: Signed) -> None:
        """Keep the model and the metrics. The report is made here: a page from the lead could carry code."""
        gate, content = self._reveal(signed)

        def approved(study: Study) -> None:
            if study not in gate.proposal.study.variants:
                raise Refusal("altered")

        if files := parsed(Delivery, content).files:
            try:
                result = Result.from_files(files, "the delivered result", approved)
            except ConfideError as error:
                raise Refusal("malformed", str(error)) from None
            personal = self._personalise(gate, result) if result.study.training.personal else None
            self.ledger.approvals(id=gate.approval)[0].check_open()
            self.vault.keep_result(gate.approval, result, personal)
            self.close(gate.approval, "finished")
        elif self.ledger.releases(gate.approval):
            self.close(gate.approval, "abandoned")
        self._gate = None

    def _personalise(self, gate: Gate, result: Result) -> Personal | None:
        """The reply is the same whatever happens here, since a failure could depend on the records."""
        try:
            return personalise(self.identity.name, result.model, gate.load_parts(), self.random.fork())
        except Exception:
            log.exception("The personal layers could not be fitted, so this site has the shared model only.")
            return None
