"""Training and predicting across sites that hold different columns for the same people. No sum is formed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from confide.analyses.analysis import Analysis, Relay, Simulator
from confide.analyses.result import Result
from confide.analyses.vertical import columns, lead, report, simulation
from confide.analyses.vertical.gate import answer, check_ready
from confide.analyses.vertical.parcels import Post
from confide.analyses.vertical.report import Linked
from confide.analyses.vertical.schedule import VerticalSchedule, check_settings
from confide.analyses.vertical.settings import Vertical
from confide.data.loaded import Loaded
from confide.data.sources import Source
from confide.errors import ConfideError
from confide.federation.steps import Plan
from confide.federation.watcher import Watcher
from confide.kernel.gate import Gate
from confide.kernel.messages import Proposal
from confide.kernel.patients.records import Records
from confide.kernel.schedule import Phase, Schedule
from confide.kernel.sealing.identity import Identity, Roster
from confide.kernel.vault import Vault
from confide.report.blocks import WriteUp
from confide.study import Study


class VerticalTraining(Analysis[Linked]):
    settings, findings = Vertical, Linked
    example: ClassVar = {"vertical": {"outcome_site": "ash", "sites": {"ash": ["score"], "birch": ["ward"]}}}
    trains = True

    def check(self, study: Study) -> None:
        if Vertical.table not in study.tables:
            raise ValueError('task = "vertical" and a `[vertical]` table go together. Give both or neither')
        study.settings(Vertical).check_features(study.features)

    def linked_sites(self, study: Study) -> tuple[str, ...]:
        return tuple(study.settings(Vertical).sites)

    def phases(self, study: Study) -> dict[str, Phase]:
        check_settings(study)
        if self.trains == bool(study.settings(Vertical).model):
            raise ConfideError(
                'vertical.model: it goes with task = "vertical_predict", which needs it. Give both or neither.'
            )
        return {}

    def schedule(self, study: Study, phases: Mapping[str, Phase]) -> Schedule:
        return VerticalSchedule(study, phases)

    def run(self, plan: Plan) -> NoReturn:
        raise ConfideError(
            f"`{plan.study.name}` is vertical, so it asks for no sums. Simulate it, or run it."
        )

    def write_up(self, study: Study, findings: Linked) -> WriteUp:
        return report.write_up(study, findings)

    def for_steward(self, study: Study) -> list[str]:
        return report.guarantee(study)

    def why_no_model(self, study: Study) -> str:
        return (
            f"`{study.name}` is vertical, so each site keeps its own part of the model. "
            'To apply it, run the study with task = "vertical_predict", as its report says.'
        )

    def read(
        self, study: Study, site: str | None, source: Source, mapping: Path | None, usual: Path | None
    ) -> Loaded:
        return columns.load_own(study, site, source, mapping=mapping, usual=usual)

    def summarise(self, study: Study, site: str | None, loaded: Loaded) -> dict[str, Any]:
        return columns.summarise_own(study, site, loaded)

    def check_ready(self, study: Study, vault: Vault) -> None:
        check_ready(study, vault)

    def answer(self, gate: Gate, content: bytes) -> bytes:
        return answer(gate, content)

    def for_site(self, study: Study, site: str) -> list[str]:
        parties = study.settings(Vertical)
        holds = "holds the outcome and" if site == parties.outcome_site else "holds no outcome, and"
        features = ", ".join(parties.sites.get(site, ())) or "none"
        return [f"This site, {site}, {holds} reads only these features: {features}."]

    def simulate(
        self,
        study: Study,
        sites: Mapping[str, Source] | Records,
        run: Simulator,
        watcher: Watcher,
        *,
        out: str | Path | None,
        trained: str | Path | Result | None,
        compare: bool,
    ) -> Result:
        return simulation.simulate(study, sites, run, watcher, out=out, trained=trained, compare=compare)

    def conduct(
        self,
        identity: Identity,
        roster: Roster,
        proposal: Proposal,
        greetings: dict[str, bytes],
        relay: Relay,
        watcher: Watcher,
    ) -> Result:
        return lead.conduct(Post(identity, roster, proposal, greetings), relay, watcher)


class VerticalPrediction(VerticalTraining):
    example: ClassVar = {"vertical": VerticalTraining.example["vertical"] | {"model": "0" * 32}}
    trains = False
    unaudited = "a vertical prediction reads no outcome, and its scores carry no noise"
