"""What the log's entries add up to. Budget and consent come from here alone, so from verified entries alone."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from confide.kernel import accounting
from confide.kernel.ledger.chain import ORIGIN, Entry
from confide.kernel.messages import Proposal, Refusal

State = Literal["pending", "approved", "refused", "revoked", "finished", "abandoned", "lapsed"]


@dataclass
class Approval:
    """One proposal's life at this site. It pays for one run, and only `History` changes it.

    `version` and `schedule` are those under which it was approved, at `approved_at`. `reserved` is what it may
    spend. `charges` counts its releases by part and event, and `requests` has their digests while it is open.
    `cohort` is what an exact study remembers of its patients. An `uncertain` one was open in a ledger that
    lost entries, so it may have released more than is known.
    """

    id: int
    study_digest: str
    sites: tuple[str, ...]
    lead_version: str | None
    document: bytes = b""
    state: State = "pending"
    last_active: str = ""
    approved_at: float = 0.0
    version: str | None = None
    schedule: str | None = None
    exact: bool = False
    uncertain: bool = False
    cohort: bytes | None = None
    batches: int | None = None
    reserved: accounting.Spending = field(default_factory=dict)
    written_off: accounting.Spending | None = None
    releases: Counter[str] = field(default_factory=Counter)
    charges: Counter[tuple[str, accounting.Event]] = field(default_factory=Counter)
    requests: set[str] = field(default_factory=set)

    @property
    def proposal(self) -> Proposal:
        return Proposal.from_bytes(self.document)

    @property
    def spent(self) -> accounting.Spending:
        spending: dict[str, list[accounting.Event]] = {}
        for (part, event), times in self.charges.items():
            spending.setdefault(part, []).append(accounting.repeated(event, times))
        return spending

    @property
    def commitment(self) -> accounting.Spending:
        """What counts against the cap: all that it may release while it is open, and then what it did release.

        Releases without noise have no ε. The policy allows them one study at a time instead.
        """
        if self.state == "approved" and self.reserved:
            return self.reserved
        private = {
            part: events for part, events in self.spent.items() if all(map(accounting.is_private, events))
        }
        return self.written_off or private

    def check_open(self) -> None:
        if self.state != "approved":
            raise Refusal("over" if self.state in ("finished", "abandoned") else self.state)


class Reconciliation(NamedTuple):
    """What the ledger knew once the steward had reconciled it, and where the receipt that it used had stood."""

    time: float
    rho: float
    consent: str
    exact_runs: int
    receipt_time: float
    receipt_entry: int
    receipt_branch: str


@dataclass
class History:
    """`withdrawn` has the fingerprints of the patients who withdrew, oldest first.

    `consent_edition` is the hash of the last entry that changed them. `settings` has the policy and the roster
    as last recorded. `lost_cohorts` counts the exact studies that a restored ledger has lost. Each
    reconciliation begins a new `branch`, which is named after its entry.
    """

    attachment: Callable[[str], bytes]
    last: Entry = ORIGIN
    hashes: list[str] = field(default_factory=lambda: [ORIGIN.hash])
    approvals: dict[int, Approval] = field(default_factory=dict)
    highest_approval: int = 0
    write_offs: list[accounting.Spending] = field(default_factory=list)
    withdrawn: dict[int, None] = field(default_factory=dict)
    consent_edition: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    reconciliations: list[Reconciliation] = field(default_factory=list)
    lost_cohorts: int = 0
    branch: str = "0" * 32
    _rho: float | None = None
    _consent: str | None = None

    def commitments(self, approved_by: float = np.inf) -> list[accounting.Spending]:
        """All that counts against the cap, or only what was approved by that time."""
        approvals = (each for each in self.approvals.values() if each.approved_at <= approved_by)
        return [*(approval.commitment for approval in approvals), *self.write_offs]

    @property
    def cap(self) -> accounting.Cap | None:
        policy = self.settings.get("policy")
        return accounting.Cap(policy["epsilon"], policy["delta"]) if policy else None

    @property
    def rho(self) -> float:
        """All commitments as one number: see `Cap.rho`."""
        if self._rho is None:
            self._rho = self.cap.rho(self.commitments()) if self.cap else 0.0
        return self._rho

    @property
    def consent(self) -> str:
        """A digest of who has withdrawn, in whatever order they did."""
        if self._consent is None:
            self._consent = consent_digest(self.withdrawn)
        return self._consent

    @property
    def exact_studies(self) -> list[Approval]:
        """Those that have released something, or still may."""
        exact = (each for each in self.approvals.values() if each.exact)
        return [each for each in exact if each.releases or each.uncertain or each.state == "approved"]

    @property
    def exact_runs(self) -> int:
        return self.lost_cohorts + len(self.exact_studies)

    def apply(self, entry: Entry) -> None:
        """Take in the next entry. An effect follows from a detail's name, whichever action carries it."""
        details = json.loads(entry.details)
        if entry.action == "proposed" and entry.approval:
            self.approvals[entry.approval] = Approval(
                entry.approval, details["digest"], tuple(details["sites"]), details.get("version")
            )
        if entry.approval:
            self._apply_to(self.approvals[entry.approval], entry, details)
        else:
            self._apply_to_site(entry, details)
        self.highest_approval = max(
            self.highest_approval, entry.approval or details.get("highest_approval", 0)
        )
        if entry.action != "released":
            self._rho = None
        self.last = entry
        self.hashes.append(entry.hash)

    def _apply_to(self, approval: Approval, entry: Entry, details: dict[str, Any]) -> None:
        approval.last_active = entry.time
        if entry.action == "released" and entry.phase:
            approval.releases[entry.phase] += 1
            approval.charges[details["part"], accounting.from_plain(details["event"])] += 1
            approval.requests.add(details["request"])
        elif entry.action == "written off":
            approval.written_off = spending_from(details["spending"])
        elif entry.action in get_args(State):
            approval.state, approval.requests = entry.action, set()  # type: ignore[assignment]
        if entry.action == "approved":
            approval.approved_at, approval.exact = seconds(entry), details["epsilon"] == "inf"
            approval.version, approval.schedule = details.get("version"), details.get("schedule")
        if "proposal" in details:
            approval.document = self.attachment(details["proposal"])
        if "reserved" in details:
            approval.reserved = spending_from(details["reserved"])
        if "cohort" in details:
            approval.cohort = self.attachment(details["cohort"])
        approval.batches = details.get("batches", approval.batches)
        approval.uncertain = details.get("uncertain", approval.uncertain)

    def _apply_to_site(self, entry: Entry, details: dict[str, Any]) -> None:
        if entry.action in ("policy", "roster"):
            self.settings[entry.action] = details["now"]
        elif entry.action == "written off":
            self.write_offs.append(spending_from(details["spending"]))
        for number, name in details.get("proposals", {}).items():
            # Format 1's stored answers were dropped, since its runs lapse.
            self.approvals[int(number)].document, self.approvals[int(number)].requests = (
                self.attachment(name),
                set(),
            )
        for number, spending in details.get("reservations", {}).items():
            self.approvals[int(number)].reserved = spending_from(spending)
        if "fingerprints" in details:
            for patient in unpacked(self.attachment(details["fingerprints"])):
                if entry.action == "consent renewed":
                    self.withdrawn.pop(patient, None)
                else:
                    self.withdrawn[patient] = None
            self.consent_edition, self._consent = entry.hash, None
        if "receipt" in details:
            self.lost_cohorts += details["lost_cohorts"]
            known = seconds(entry), self.rho, self.consent, self.exact_runs
            self.reconciliations.append(Reconciliation(*known, *details["receipt"]))
            self.branch = entry.hash[:32]


def consent_digest(withdrawn: Iterable[int]) -> str:
    return hashlib.sha256(packed(sorted(withdrawn))).hexdigest()[:32]


def seconds(entry: Entry) -> float:
    return datetime.fromisoformat(entry.time).timestamp()


def packed(fingerprints: Iterable[int]) -> bytes:
    return np.fromiter(fingerprints, "<u8").tobytes()


def unpacked(fingerprints: bytes) -> list[int]:
    return list(np.frombuffer(fingerprints, "<u8").tolist())


def plain_spending(spending: accounting.Spending) -> dict[str, Any]:
    return {part: list(map(accounting.to_plain, events)) for part, events in spending.items()}


def spending_from(plain: dict[str, Any]) -> accounting.Spending:
    return {part: list(map(accounting.from_plain, events)) for part, events in plain.items()}
