"""A site, for its steward: setting it up, serving, and deciding on studies."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from confide.api import site_account, site_settings
from confide.api.party import Party, chosen_sites
from confide.errors import ConfideError
from confide.files import write_private
from confide.network.credentials import node_key
from confide.parties import consent
from confide.parties.disk_vault import POLICY_FILE, DiskVault
from confide.parties.ledger import Approval, Ledger
from confide.parties.messages import Proposal
from confide.parties.policy import Policy
from confide.privacy import accounting
from confide.records.loaded import Loaded
from confide.records.pretrained import frozen
from confide.records.records import Records
from confide.records.vertical import load_own, summarise_own
from confide.study.documents import validated
from confide.study.settings import Privacy

if TYPE_CHECKING:
    from confide.api.studies import StudySource
    from confide.parties.site import Site

LEDGER_FILE = "ledger.sqlite"


def site(home: str | Path | None = None) -> "Steward":
    """The site whose keys are, or will be, in `home` (default ~/.confide/site)."""
    return Steward("site", home)


class Steward(Party):
    """A `study` is a number from `studies()` or, ahead of the lead's proposal, the study itself."""

    def init(self, name: str, *, data: str | Path, mapping: str | Path | None = None, **policy: Any) -> Path:
        """Make the keys, the policy and the ledger. Returns the card's path."""
        files = {
            POLICY_FILE: site_settings.policy_document(validated(Policy, policy, "policy")),
            site_settings.DATA_FILE: site_settings.data_document(data, mapping),
        }
        private, public = node_key()
        card = self.home.create(name, private=private, public=public, files=files)
        Ledger(self.home.path / LEDGER_FILE)
        self.policy()
        return card

    def join(self, roster: str | Path, *, fingerprint: str | None = None) -> dict[str, Any]:
        joined = super().join(roster, fingerprint=fingerprint)
        self.ledger.note("roster", joined)
        return joined

    def serve(self, *, hub: str | None = None) -> None:
        """Answer approved studies until stopped. `hub` is another address for the hub."""
        from confide.network.flower import node

        party = self.open()
        with self.home.alone():
            self._vault.sweep()
            node.serve(self.home, party.handle, hub)

    def policy(self, **changes: Any) -> dict[str, Any]:
        """The policy, after these changes to it."""
        with self.ledger.transaction():
            current = self._vault.policy().model_dump()
            if changes.keys() & {"patient", "each_row_is_a_person"}:
                current |= {"patient": None, "each_row_is_a_person": False}
            if changes:
                changed = validated(Policy, current | changes, "policy")
                write_private(self.home.path / POLICY_FILE, site_settings.policy_document(changed))
            return self._vault.policy().model_dump(mode="json")

    def budget(self) -> dict[str, float]:
        """The cap, and how much of it all studies together have spent or been promised."""
        return site_account.budget(self._vault.policy(), self.ledger.commitments().values())

    def studies(self) -> list[dict[str, Any]]:
        """Every study that was proposed or approved here, with its state and what it has cost."""
        return [site_account.standing(self._vault, approval) for approval in self.ledger.approvals()]

    def show(self, study: "int | StudySource", *, sites: list[str] | None = None) -> dict[str, Any]:
        """What the study reads, releases and costs, and what would remain. No record is read."""
        approval = self._numbered(study) if isinstance(study, int) else None
        terms = site_account.terms(self._vault, self._proposal(study, sites), approval, self.home.card.name)
        return {"requester": self.home.roster().lead.name, **terms}

    def approve(
        self,
        study: "int | StudySource",
        *,
        sites: list[str] | None = None,
        data: str | Path | None = None,
        mapping: str | Path | None = None,
    ) -> dict[str, Any]:
        """Check and fix the records, and allow one run. Returns the study's number and the records' counts."""
        from confide.api.fetching import make_ready

        self.verify()
        if isinstance(study, int):
            self._numbered(study, "pending", "refused")
        proposal, usual = self._proposal(study, sites), site_settings.read_data(self.home.path)
        source, names = data or usual.data, mapping or (None if data else usual.mapping)
        read: list[Loaded] = []

        def records() -> Records:
            make_ready(proposal.study)
            with frozen.cached_at(self.home.path):
                read.append(
                    load_own(
                        proposal.study, self.home.card.name, source, mapping=Path(names) if names else None
                    )
                )
            return read[0].records

        number = self.open().approve(proposal, records)
        withdrawn = self.ledger.withdrawn()
        kept = replace(read[0], records=consent.without(read[0].records, withdrawn))
        left_out = len(read[0].records) - len(kept.records)
        counts = {"withdrawn_patients": len(withdrawn), "withdrawn_rows": left_out}
        return {
            "number": number,
            **counts,
            **summarise_own(proposal.study, self.home.card.name, kept),
        }

    def refuse(self, number: int) -> None:
        """The lead is told so. The study can still be approved later."""
        with self.ledger.transaction():
            self.ledger.decide(self._numbered(number, "pending").id, "refused")

    def revoke(self, number: int) -> None:
        """Nothing more is answered. What was released stays charged, and the rest of its budget is free again."""
        with self.ledger.transaction():
            self.ledger.decide(self._numbered(number, "approved").id, "revoked")
        self._vault.drop_records(number)

    def withdraw(self, patients: Iterable[str], *, undo: bool = False) -> dict[int, int | None]:
        """Leave these patients out of every study from now on.

        Returns the rows taken out of each open study, or None for an exact study that had to be revoked.
        """
        if self._vault.policy().each_row_is_a_person:
            raise ConfideError(
                "This site's records have no patient column. Remove the rows from its data, "
                "and revoke the open approvals, which hold a copy."
            )
        named = consent.as_listed([patients] if isinstance(patients, str) else patients)
        with self.ledger.transaction():
            self.ledger.set_withdrawn(named, withdrawn=not undo)
            removed, revoked = ({}, []) if undo else self._vault.withdraw(named)
        for number in revoked:
            self._vault.drop_records(number)
        # The cache cannot tell whose encodings it holds.
        shutil.rmtree(self.home.path / frozen.CACHE_FOLDER, ignore_errors=True)
        return removed | dict.fromkeys(revoked)

    def log(self, *, out: str | Path | None = None) -> list[dict[str, Any]]:
        """Every entry of the log. With `out`, also as a CSV file that is safe to open in a spreadsheet."""
        self._vault.policy()
        entries = site_account.entries(self.ledger)
        if out is not None:
            site_account.export(entries, Path(out))
        return entries

    def verify(self, *, noted: str | None = None) -> str:
        """The last entry's hash, if no entry was edited or removed. `noted` is one that this returned earlier."""
        path, hashes = self.home.path / LEDGER_FILE, [entry["hash"] for entry in self.ledger.entries()]
        mend = "Restore the ledger from a backup, then run `confide site restored`."
        if (broken := self.ledger.first_broken_entry()) is not None:
            raise ConfideError(f"{path}: entry {broken} of the log was edited or removed. {mend}")
        if noted is not None and noted.strip().lower() not in hashes:
            raise ConfideError(
                f"{path}: no entry has that hash, so the log was rewritten or is older. {mend}"
            )
        return str(hashes[-1]) if hashes else ""

    def restored(self, spent: Iterable[tuple[float, float]] = ()) -> list[int]:
        """After a restore: revoke the open approvals, which it returns, and count each as spent in full.

        `spent` has the (ε, δ) of each study that was approved after the backup was made.
        """
        costs = [validated(Privacy, {"epsilon": float(e), "delta": d}, "--spent") for e, d in spent]
        if any(cost.exact for cost in costs):
            raise ConfideError("--spent: an exact study has no ε and is not under the cap. Leave it out.")
        if self.home.card and not (self.home.path / LEDGER_FILE).exists():
            Ledger(self.home.path / LEDGER_FILE)
        with self.ledger.transaction():
            promised = self.ledger.commitments()
            revoked = [approval.id for approval in self.ledger.approvals(state="approved")]
            self.ledger.record("restored")
            for number in revoked:
                self.ledger.decide(number, "revoked")
                if number in promised:
                    self.ledger.write_off(promised[number], number)
            for cost in costs:
                release = accounting.gaussian(accounting.noise_for(cost.epsilon, cost.delta))
                self.ledger.write_off({"train": [release]}, epsilon=str(cost.epsilon), delta=cost.delta)
        self._vault.sweep()
        return revoked

    @cached_property
    def ledger(self) -> Ledger:
        if self.home.card and not (path := self.home.path / LEDGER_FILE).exists():
            raise ConfideError(
                f"{path}: missing, and a new one would forget what was spent. "
                "Restore it from a backup if you can, then run `confide site restored`."
            )
        return Ledger(self.home.path / LEDGER_FILE)

    @property
    def _vault(self) -> DiskVault:
        return DiskVault(self.home.path, self.ledger)

    def open(self) -> "Site":
        """The site as the protocol sees it."""
        from confide.parties.site import Site

        self._vault.policy()
        self.ledger.note("roster", self.roster())
        return Site(self.home.identity, self.home.roster(), self.ledger, self._vault, self.home.split_key)

    def _numbered(self, number: int, *states: str) -> Approval:
        found = self.ledger.approvals(id=number) if 0 < number < 2**63 else []
        if not found:
            raise ConfideError(f"There is no study {number} here. `confide site list` gives the numbers.")
        if states and found[0].state not in states:
            raise ConfideError(
                f"Study {number} is {found[0].state}, not {states[0]}. A pending study can be approved or refused, "
                "and an approved one revoked. Another run has a number of its own."
            )
        return found[0]

    def _proposal(self, study: "int | StudySource", sites: list[str] | None) -> Proposal:
        from confide.api.studies import runnable

        if not isinstance(study, int):
            checked = runnable(study)
            return Proposal.of(checked, chosen_sites(self.home.roster(), sites, checked))
        if sites:
            raise ConfideError("--sites goes with a study file. A proposed study names its sites itself.")
        return Proposal.from_bytes(self._numbered(study).proposal)
