"""The gate: the only code that holds both records and a way out."""

from collections.abc import Callable
from dataclasses import dataclass, field

from confide.methods.pipeline import schedule_of
from confide.methods.schedule import MAX_BATCHES, Phase
from confide.parties.ledger import Approval, Ledger
from confide.parties.messages import Proposal, Refusal, Request, parsed
from confide.parties.policy import Policy
from confide.privacy.randomness import Randomness
from confide.queries.base import Query, Terms
from confide.records.parts import Part, PartName
from confide.sealing.ckks import Blocks
from confide.sealing.identity import Identity, Roster
from confide.sealing.streams import digest
from confide.sealing.sums import RunKeys, SealedSum
from confide.values import pack, unpack


@dataclass
class Gate:
    """Answers the requests of one approved run. Every refusal is decided before a record is touched."""

    identity: Identity
    roster: Roster
    ledger: Ledger
    approval: int
    proposal: Proposal
    keys: RunKeys
    load_parts: Callable[[], dict[PartName, Part]]
    random: Randomness
    _loaded: dict[int, dict[PartName, Part]] = field(default_factory=dict, init=False, repr=False)

    def answer(self, content: bytes, policy: Policy) -> Blocks:
        """Verify, check the approval, price, charge, compute with noise, seal, store; only then return."""
        request, identifier = parsed(Request, content), digest(content, self.roster.fingerprint)
        phase, query = self._verify(request, policy)
        terms = schedule_of(self.proposal.study).terms(
            request.phase, sites=len(request.cohort), batches=request.batches, candidate=request.candidate
        )

        def compute(approval: Approval) -> bytes:
            part = self._parts(approval.edition)[phase.part].view(terms.study, request.fold, phase.held_out)
            values = query.answer(part, terms, self.random.fork())
            cohort = [self.roster.sites[name] for name in request.cohort]
            sealed = SealedSum(self.keys, identifier, cohort, query.size(terms.study), query.grid(terms))
            return pack(sealed.seal(values, self.identity))

        def charge(approval: Approval) -> None:
            self._charge(approval, request, identifier, terms, policy)

        return tuple(unpack(self.release(identifier, request.cohort[self.identity.name], charge, compute)))

    def release(
        self,
        identifier: bytes,
        nonce: bytes,
        charge: Callable[[Approval], None],
        compute: Callable[[Approval], bytes],
    ) -> bytes:
        """Charge, compute and store, once. The same `identifier` again gets the stored bytes at no cost."""
        with self.ledger.transaction():
            approval = self.open_approval(nonce)
            if self.ledger.answer(identifier) is None:
                charge(approval)
            earlier = self.ledger.answer(identifier)
        # A charge whose answer was never stored sent nothing, so computing it again is still one release.
        if earlier and not earlier.sent:
            upload = compute(approval)
            with self.ledger.transaction():
                self.open_approval(nonce)
                self.ledger.store(identifier, upload)
        stored = self.ledger.answer(identifier)
        if not stored or not stored.upload:
            raise Refusal("over")
        return stored.upload

    def _parts(self, edition: int) -> dict[PartName, Part]:
        if edition not in self._loaded:
            self._loaded = {edition: self.load_parts()}
        return self._loaded[edition]

    def _verify(self, request: Request, policy: Policy) -> tuple[Phase, Query]:
        study, cohort = self.proposal.study, set(request.cohort)
        policy.check(self.proposal)
        if request.proposal != self.proposal.digest:
            raise Refusal("unknown run")
        phase = schedule_of(study).phases.get(request.phase)
        if phase is None or not 1 <= request.batches <= MAX_BATCHES:
            raise Refusal("query")
        if not schedule_of(study).allows(request.phase, request.fold, request.candidate):
            raise Refusal("query")
        if self.identity.name not in cohort or not cohort <= set(self.proposal.sites):
            raise Refusal("cohort")
        if phase.alone:
            if len(cohort) != 1:
                raise Refusal("cohort")
        elif len(cohort) < policy.smallest_sum(self.proposal, sampled=phase.sampled):
            raise Refusal("few sites")
        try:
            query = phase.query.from_bytes(request.query)
            query.check(study.variant(request.candidate))
        except ValueError as error:
            raise Refusal("query", str(error)) from None
        return phase, query

    def open_approval(self, nonce: bytes) -> Approval:
        """Read afresh each time, since the steward may revoke at any moment."""
        (approval,) = self.ledger.approvals(id=self.approval)
        approval.check_open()
        if approval.roster != self.roster.fingerprint:
            raise Refusal("roster")
        if approval.nonce != nonce:
            raise Refusal("altered")
        return approval

    def _charge(
        self, approval: Approval, request: Request, identifier: bytes, terms: Terms, policy: Policy
    ) -> None:
        schedule = schedule_of(self.proposal.study)
        phase = schedule.phases[request.phase]
        releases = self.ledger.releases(approval.id)
        releases[request.phase] += 1
        on_part = {name: other for name, other in schedule.phases.items() if other.part == phase.part}
        if sum(max(0, releases[name] - other.releases) for name, other in on_part.items()) > schedule.spares:
            raise Refusal("spent")
        if not all(other.query.one_step for other in on_part.values()):
            self._fix_rate(approval, request.batches, policy)
        event = phase.query.event(terms)
        self.ledger.charge(approval.id, request.phase, phase.part, event, identifier, sites=terms.sites)

    def _fix_rate(self, approval: Approval, batches: int, policy: Policy) -> None:
        """The accounting needs a part's schedule to be fixed before its first release."""
        if approval.batches not in (None, batches):
            raise Refusal("altered")
        study = self.proposal.study
        if approval.batches is None and policy.limits(study):
            self.ledger.reserve(approval.id, schedule_of(study).spending(batches))
            policy.check_cap(self.ledger.commitments().values())
        self.ledger.update(approval.id, batches=batches)
