"""Every party on this computer, passing the same sealed bytes as over a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from confide.analyses.result import Result
from confide.federation.watcher import Watcher
from confide.kernel.ledger import Ledger
from confide.kernel.messages import Proposal
from confide.kernel.patients.records import Records
from confide.kernel.policy import Policy
from confide.kernel.randomness import Randomness
from confide.kernel.sealing.identity import Identity, Roster
from confide.kernel.sealing.streams import derive
from confide.parties.hub import Hub
from confide.parties.lead import Lead
from confide.parties.site import Site
from confide.study import Study

if TYPE_CHECKING:
    from confide.learning.personal import Personal


class _Uncapped(Policy):
    """A simulated site lives for one study, so it has no account over studies to keep."""

    def limits(self, study: Study) -> bool:
        return False


@dataclass
class MemoryVault:
    rules: Policy
    fixed: dict[int, Records] = field(default_factory=dict)
    results: dict[int, Result] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def policy(self) -> Policy:
        return self.rules

    def fix_records(self, approval: int, records: Records) -> None:
        self.fixed[approval] = records

    def records(self, approval: int) -> Records:
        return self.fixed[approval]

    def drop_records(self, approval: int) -> None:
        self.fixed.pop(approval, None)

    def keep_result(self, approval: int, result: Result, personal: "Personal | None") -> None:
        self.results[approval] = replace(result, own=personal)

    def keep(self, name: str, content: bytes) -> None:
        self.files[name] = content

    def kept(self, name: str) -> bytes | None:
        return self.files.get(name)


class Consortium:
    """Sites whose stewards allow `study`, a hub and a lead. All that is not a key follows from `secret`.

    `slow` says how many times as long a site takes over an answer. That time is only counted, never waited for,
    so a seed repeats. `drop` says after how many of its training releases a site is gone. `files` holds what
    each site keeps in its home.
    """

    worth_waiting = False

    def __init__(
        self,
        study: Study,
        names: list[str],
        secret: bytes,
        *,
        slow: Mapping[str, float] | None = None,
        drop: Mapping[str, int] | None = None,
        files: Mapping[str, dict[str, bytes]] | None = None,
    ) -> None:
        self._slow, self._drop = slow or {}, drop or {}
        self.files = files or {name: {} for name in names}
        self._clock = 0.0
        self._due: dict[str, float] = {}
        identities = [Identity(name, "site") for name in names]
        self.lead = Identity("lead", "lead")
        self.roster = Roster(cards=(self.lead.card, *(identity.card for identity in identities)))
        self.hub = Hub(self.roster)
        self.proposal = Proposal.of(study, tuple(names))
        self.seed = int.from_bytes(derive(secret, b"weights")[:7])
        # One key for all, so that a person who is at two sites stays on one side of the split.
        self.split_key = derive(secret, b"split")
        policy = _Uncapped(
            patient=study.data.patient,
            each_row_is_a_person=study.data.patient is None,
            min_sites=1,
            colluding_sites=0,
            exact_studies=(study.digest,),
            vertical_studies=(study.name,),
        )
        self.sites = {
            identity.name: Site(
                identity,
                self.roster,
                Ledger.new(identity.secret),
                MemoryVault(policy, files=self.files[identity.name]),
                self.split_key,
                Randomness(derive(secret, b"noise %d" % index)),
            )
            for index, identity in enumerate(identities)
        }

    def exchange(self, job: bytes) -> bytes:
        letters = self.hub.take(job)
        online = [name for name in self.roster.sites if not self._gone(name)]
        self._due = {
            name: self._due.get(name, self._clock + self._slow.get(name, 1.0))
            for name in online
            if name in letters
        }
        queue = sorted(self._due, key=self._due.__getitem__)
        for names in [[name] for name in queue] if self.hub.apart else [queue]:
            if self.hub.any_total:
                break
            for name in names:
                self._clock = self._due.pop(name)
                self.hub.receive(name, self.sites[name].handle(letters[name]))
        return self.hub.harvest(online)

    def _gone(self, name: str) -> bool:
        ledger = self.sites[name].ledger
        return (
            name in self._drop and ledger.releases(ledger.approvals()[-1].id)["training"] >= self._drop[name]
        )

    def approve(self, records: Mapping[str, Records]) -> None:
        for name, site in self.sites.items():
            site.approve(self.proposal, lambda: records[name])  # noqa: B023

    def run(self, watcher: Watcher | None = None, saved: Result | None = None) -> Result:
        """The result is not delivered: it has a row for each site, so a copy for each would cost K² in all."""
        return Lead(
            self.lead, self.roster, self.proposal, self, watcher=watcher, seed=self.seed, saved=saved
        ).run()
