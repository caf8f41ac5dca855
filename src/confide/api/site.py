"""A site, for its steward: setting it up, serving, and deciding on studies."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from confide.api import site_account, site_consent, site_settings
from confide.api.party import Party, chosen_sites
from confide.api.site_admission import Admission
from confide.api.site_backup import restore_backup, set_aside, write_backup
from confide.errors import ConfideError, ErrorCode, coded
from confide.files import write_private
from confide.kernel.ledger import Approval, Ledger
from confide.kernel.ledger.ledger import LEDGER_FILE, MEND
from confide.kernel.ledger.reconciling import reconcile
from confide.kernel.ledger.upgrading import numbers_in, open_ledger
from confide.kernel.messages import Proposal
from confide.kernel.patients import consent
from confide.kernel.policy import Policy
from confide.kernel.storage import Damaged
from confide.network.credentials import node_key
from confide.parties.disk_vault import POLICY_FILE, DiskVault
from confide.parties.home import Home
from confide.study.documents import validated
from confide.study.settings import Privacy
from confide.vocabulary import action, argument

if TYPE_CHECKING:
    from confide.api.studies import StudySource
    from confide.parties.site import Site


def site(home: str | Path | None = None) -> "Steward":
    """The site whose keys are, or will be, in `home` (default ~/.confide/site)."""
    return Steward("site", home)


class Steward(Party):
    """A `study` is a number from `studies()` or, ahead of the lead's proposal, the study itself."""

    def init(self, name: str, *, data: str | Path, mapping: str | Path | None = None, **policy: Any) -> Path:
        """Make the keys, the policy and the ledger. Returns the card's path."""
        with coded(ErrorCode.POLICY):
            rules = site_settings.with_digests(validated(Policy, policy, "policy"), allowed=(), proposals=())
        files = {
            POLICY_FILE: site_settings.policy_document(rules),
            site_settings.DATA_FILE: site_settings.data_document(data, mapping),
        }
        private, public = node_key()
        card = self.home.create(name, private=private, public=public, files=files)
        Ledger.new(self.home.identity.secret, self.home.path).close()
        self.policy()
        return card

    def join(self, roster: str | Path, *, fingerprint: str | None = None) -> dict[str, Any]:
        joined = super().join(roster, fingerprint=fingerprint)
        self.ledger.note("roster", joined)
        return joined

    def serve(self, *, hub: str | None = None) -> None:
        """Answer approved studies until stopped. `hub` is another address for the hub."""
        from confide.network.flower import node

        self.verify()
        party = self.open()
        with self.home.alone():
            self._vault.sweep()
            node.serve(self.home, party.handle, hub)

    @coded(ErrorCode.POLICY)
    def policy(self, **changes: Any) -> dict[str, Any]:
        """The policy, after these changes to it.

        `exact_studies` takes digests. The name of a pending study stands for its digest.
        """
        with self.ledger.transaction():
            current = self._vault.policy().model_dump()
            if changes.keys() & {"patient", "each_row_is_a_person"}:
                current |= {"patient": None, "each_row_is_a_person": False}
            if changes:
                pending = [approval.proposal for approval in self.ledger.approvals(state="pending")]
                changed = validated(Policy, current | changes, "policy")
                changed = site_settings.with_digests(changed, current["exact_studies"], pending)
                write_private(self.home.path / POLICY_FILE, site_settings.policy_document(changed))
            return self._vault.policy().model_dump(mode="json")

    def budget(self) -> dict[str, float]:
        """The cap, and how much of it all studies together have spent or been promised."""
        return site_account.budget(self._vault.policy(), self._whole_ledger.history.commitments())

    def studies(self) -> list[dict[str, Any]]:
        """Every study that was proposed or approved here, with its state and what it has cost."""
        return [site_account.standing(self._vault, approval) for approval in self._whole_ledger.approvals()]

    def show(self, study: "int | StudySource", *, sites: list[str] | None = None) -> dict[str, Any]:
        """What the study reads, releases and costs, and what would remain. No record is read."""
        self.ledger.check_whole()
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
        safe_cohort: bool = False,
    ) -> dict[str, Any]:
        """Check and fix the records, and allow one run. Returns the study's number and the records' counts.

        An exact study is refused if its patients are nearly, but not quite, those of an earlier one. With
        `safe_cohort`, enough further patients are left out of it instead.
        """
        self.verify()
        if isinstance(study, int):
            self._numbered(study, "pending", "refused")
        proposal = self._proposal(study, sites)
        admission = Admission(self.home, self.ledger, proposal.study, safe_cohort)
        number = self.open().approve(proposal, lambda: admission.read(data, mapping), admission.screen)
        return {"number": number, **admission.summary()}

    def refuse(self, number: int) -> None:
        """The lead is told so. The study can still be approved later."""
        with self.ledger.transaction():
            self.ledger.decide(self._numbered(number, "pending").id, "refused")

    def revoke(self, number: int) -> None:
        """Nothing more is answered. What was released stays charged, and the rest of its budget is free again."""
        with self.ledger.transaction():
            self.ledger.decide(self._numbered(number, "approved").id, "revoked")
        self._vault.drop_records(number)

    def withdraw(
        self, patients: Iterable[str], *, undo: bool = False, future: bool = False
    ) -> dict[int, int | None]:
        """Leave these patients out of every study from now on, or with `undo` include them again.

        Returns the rows taken out of each open study, or None for one that had to be revoked. An identifier that
        matches nobody raises ConfideError once the others are done, unless it is for a `future` export.
        """
        if self._vault.policy().each_row_is_a_person:
            raise ConfideError(
                "This site's records have no patient column. Remove the rows from its data, "
                "and revoke the open approvals, which hold a copy.",
                ErrorCode.POLICY,
            )
        named = consent.as_listed([patients] if isinstance(patients, str) else patients)
        if undo:
            return site_consent.renew(self._vault, named)
        return site_consent.withdraw(self.home, self._vault, named, future=future)

    def log(self, *, out: str | Path | None = None) -> list[dict[str, Any]]:
        """Every entry of the log. With `out`, also as a CSV file that is safe to open in a spreadsheet."""
        # A damaged log is still listed. Verifying is what reports it.
        with suppress(Damaged):
            self._vault.policy()
        entries = site_account.entries(self.ledger)
        if out is not None:
            site_account.export(entries, Path(out))
        return entries

    def verify(self, *, noted: str | None = None) -> str:
        """The last entry's hash, if no entry was edited or removed. `noted` is one that this returned earlier."""
        self.ledger.verify()
        history = self._whole_ledger.history
        if noted is not None and noted.strip().lower() not in history.hashes[1:]:
            raise ConfideError(
                f"{self.home.path / LEDGER_FILE}: no entry has that hash, so the log was rewritten or is older. {MEND}",
                ErrorCode.LEDGER,
            )
        return history.last.hash

    def backup(self, file: str | Path) -> None:
        """Write the keys, settings, ledger and results to one file. It works while the site serves."""
        self.verify()
        write_backup(self.home, self.ledger, Path(file))

    def restore(self, file: str | Path) -> bool:
        """Bring back a `backup`. Returns whether the ledger must now be reconciled, by `restored`."""
        self._close_ledger()
        restore_backup(self.home, Path(file))
        self.home = Home("site", self.home.path)
        return not self.ledger.is_whole

    def restored(
        self, spent: Iterable[tuple[float, float]] = (), *, withdrawals_entered: bool = False
    ) -> list[int]:
        """Reconcile a ledger that was damaged, lost or rolled back. Returns the open approvals, which it revokes.

        What was lost is taken from the latest receipt. `spent` has the (ε, δ) of each lost study that no receipt
        covers. `withdrawals_entered` vouches for the withdrawals where a receipt cannot. The policy then
        allows no exact study.
        """
        costs = [validated(Privacy, {"epsilon": float(e), "delta": d}, argument("spent")) for e, d in spent]
        if any(cost.exact for cost in costs):
            raise ConfideError(
                f"{argument('spent')}: an exact study has no ε and is not under the cap. Leave it out."
            )
        try:
            self.ledger.verify()
        except Damaged:
            with self.home.alone():
                self._close_ledger()
                set_aside(self.home, f"{LEDGER_FILE}*")
                Ledger.new(self.home.identity.secret, self.home.path, anchored=False).close()
        # The ledger may have forgotten which of them have run.
        self.policy(exact_studies=())
        highest = max(numbers_in(self.home.path / "records") | numbers_in(self.home.path / "results") | {0})
        revoked = reconcile(
            self.ledger, costs, withdrawals_entered=withdrawals_entered, highest_on_disk=highest
        )
        self._vault.sweep()
        return revoked

    @cached_property
    def ledger(self) -> Ledger:
        """Opening it brings an older format up to date, and lets another version's open approvals lapse."""
        ledger = open_ledger(self.home.identity.secret, self.home.path)
        # A damaged ledger must still open, for its log to be listed. Every other use of it fails.
        with suppress(Damaged):
            if ledger.is_whole:
                DiskVault(self.home.path, ledger).lapse_other_versions()
        return ledger

    @property
    def _whole_ledger(self) -> Ledger:
        self.ledger.check_whole()
        return self.ledger

    def _close_ledger(self) -> None:
        if ledger := vars(self).pop("ledger", None):
            ledger.close()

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
        found = self._whole_ledger.approvals(id=number)
        if not found:
            raise ConfideError(
                f"There is no study {number} here. {action('site.studies')} gives the numbers.",
                ErrorCode.NOT_FOUND,
            )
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
            raise ConfideError(
                f"{argument('sites')} goes with a study file. A proposed study names its sites itself."
            )
        return self._numbered(study).proposal
