"""A vertical study's way through the gate: each step has one answer for each approval."""

from confide.analyses.vertical import matching
from confide.analyses.vertical.parcels import FOR_LEAD, Call, Outbox, Post
from confide.analyses.vertical.schedule import STEPS, StepName, VerticalSchedule, readers, senders
from confide.analyses.vertical.steps import Steps, Turn, saved_part
from confide.kernel.gate import Gate
from confide.kernel.ledger import Approval
from confide.kernel.messages import Refusal, parsed
from confide.kernel.randomness import Randomness
from confide.kernel.sealing.streams import digest
from confide.kernel.vault import Vault
from confide.study import Study


def check_ready(study: Study, vault: Vault) -> None:
    """At approval, where the steward sees it: whatever would stop a step later."""
    matching.library()
    saved_part(study, vault.kept)


def answer(gate: Gate, content: bytes) -> bytes:
    """The step's sealed parcels. A refusal depends on the call and the ledger, and never on a record."""
    call, study, site, vault = parsed(Call, content), gate.proposal.study, gate.identity.name, gate.vault
    vault.policy().check(gate.proposal)
    if site not in senders(study, call.step):
        raise Refusal("query")
    if call.cohort.keys() != set(gate.proposal.sites):
        raise Refusal("cohort")
    gate.admit(call.cohort)
    post = Post(gate.identity, gate.roster, gate.proposal, call.cohort)
    earlier = list(STEPS)[: list(STEPS).index(call.step)]
    received = {
        sender: post.unwrap(step, sender, call.parcels.get(sender, b""))
        for step in earlier[-1:]
        for sender in senders(study, step)
    }
    memo = _memo(gate, earlier[-2]) if len(earlier) >= 2 else b""
    identifier, to = _identifier(gate, call.step), readers(study, call.step)

    def charge(approval: Approval) -> None:
        part, event = VerticalSchedule(study, {}).cost(call.step)
        gate.ledger.charge(approval.id, call.step, part, event, identifier, to=to or ["the lead"])

    def compute(random: Randomness) -> bytes:
        steps = Steps(study, site, gate.records(), saved_part(study, vault.kept), gate.split_key, random)
        turn = steps.take(call.step, received, memo)
        parcels = {reader: post.wrap(call.step, reader, turn.message) for reader in to or [FOR_LEAD]}
        files = {f"{post.run}.{name}": file for name, file in turn.files.items()}
        return turn.but(message=Outbox(parcels=parcels).to_bytes(), files=files).to_bytes()

    inputs = digest(identifier, memo, *received.values())
    stored = Turn.from_bytes(gate.release(identifier, inputs, charge, compute))
    for name, file in stored.files.items():
        vault.keep(name, file)
    return stored.message


def _identifier(gate: Gate, step: StepName) -> bytes:
    """Nothing that the lead can vary enters it, so no call gets the outcomes flipped afresh."""
    return digest("vertical", gate.session.greeting, step)


def _memo(gate: Gate, step: StepName) -> bytes:
    if not (stored := gate.ledger.answer(gate.approval, _identifier(gate, step))):
        raise Refusal("query", f"the step `{step}` comes first")
    return Turn.from_bytes(stored).memo
