"""The lead, for the consortium's analyst: the roster, and running a study."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from confide.analyses import folder
from confide.api.party import Party, chosen_sites
from confide.errors import ConfideError
from confide.federation.watcher import Watcher
from confide.files import write_whole
from confide.network.credentials import node_key
from confide.parties.home import Home, read_card, read_roster, roster_document, roster_of
from confide.version import VERSION
from confide.vocabulary import argument

if TYPE_CHECKING:
    from confide.analyses.result import Result
    from confide.api.studies import StudySource
    from confide.network.flower.faults import LinkFault

_GRACE_SECONDS = 10.0


def lead(home: str | Path | None = None) -> "Analyst":
    """The lead whose keys are, or will be, in `home` (default ~/.confide/lead)."""
    return Analyst("lead", home)


class Analyst(Party):
    def init(self, name: str) -> Path:
        """Make the keys. Returns the card's path."""
        private, public = node_key()
        return self.home.create(name, private=private, public=public)

    def make_roster(self, cards: Sequence[str | Path], out: str | Path = "roster.json") -> dict[str, Any]:
        """Join the hub's and the sites' cards with the lead's own, and write the roster for them to `out`."""
        given = [self.home.card, *(read_card(Path(card)) for card in cards)]
        roster = roster_of(list(dict.fromkeys(given)), "the cards")
        if Path(out).exists():
            try:
                read_roster(Path(out))
            except ConfideError:
                raise ConfideError(
                    f"{out}: exists, and is not a roster. Choose another {argument('out')}."
                ) from None
        write_whole(Path(out), roster_document(roster))
        return self.join(out)


def run(
    study: "StudySource",
    *,
    out: str | Path,
    home: str | Path | None = None,
    sites: list[str] | None = None,
    hub: str | None = None,
    patience: float | None = None,
    restart: bool = False,
    model: "str | Path | Result | None" = None,
    watcher: Watcher | None = None,
) -> "Result":
    """Run `study` at the roster's sites, or those named, and write the result to `out`. Called again, it resumes.

    `hub` is another address for the hub. With `training.min_sites`, a missing site is waited for during
    `patience` seconds. `restart` gives up an unfinished run of this study, whose budget stays spent.
    `model` is the saved model to validate, or to transfer from.
    """
    from confide.analyses.saved import saved_model
    from confide.api.fetching import make_ready
    from confide.api.studies import runnable
    from confide.kernel.messages import Proposal
    from confide.kernel.policy import sites_needed
    from confide.network.flower.node import Client, LeadLink, Node
    from confide.parties.journal import forget, open_journal
    from confide.parties.lead import DEFAULT_PATIENCE, Lead
    from confide.parties.receipt_box import RECEIPTS_FILE, ReceiptBox

    place, checked, watcher = Home("lead", home), runnable(study), watcher or Watcher()
    roster, patience = place.roster(), DEFAULT_PATIENCE if patience is None else patience
    proposal = Proposal.of(checked, chosen_sites(roster, sites, checked))
    if len(proposal.sites) < (fewest := sites_needed(checked)):
        raise ConfideError(
            f"`{checked.name}` needs {fewest} sites, and has {len(proposal.sites)}. Add sites."
        )
    if not patience >= 0:
        raise ConfideError(f"{argument('patience')}: give a number of seconds, 0 or more.")
    if checked.array_shapes:
        make_ready(checked)
    saved = saved_model(checked, model, out)
    folder.check_writable(Path(out))
    with (
        place.alone(),
        Client(place, hub) as client,
        closing(ReceiptBox(place.path / RECEIPTS_FILE)) as receipts,
    ):
        node = Node(client, place.card.transport, partial(_report, watcher))
        link = LeadLink(node, grace=min(patience, _GRACE_SECONDS))
        path = place.path / "runs" / f"{proposal.digest.hex()[:32]}.sqlite"
        leader = partial(
            Lead,
            place.identity,
            roster,
            proposal,
            link,
            receipts=receipts,
            watcher=watcher,
            patience=patience,
            saved=saved,
        )
        if restart and path.exists():
            # A run under another roster, or with a damaged journal, cannot be spoken for, only forgotten.
            with suppress(ConfideError), closing(open_journal(path, watcher.announced)) as journal:
                leader(journal=journal).abandon()
            forget(path)
        with closing(open_journal(path, watcher.announced)) as journal:
            doing = "Resuming" if journal.resumes else "Starting"
            watcher.announced(
                f"{doing} `{checked.name}` (digest {checked.digest[:16]}) at {len(proposal.sites)} sites, "
                f"with Confide {VERSION}."
            )
            running = leader(journal=journal)
            result = running.run()
            result.save(out)
            watcher.announced(f"The result is saved in {out}. Delivering it to the sites.")
            running.deliver(result)
    return result


def _report(watcher: Watcher, fault: "LinkFault | None") -> None:
    watcher.waiting({"the hub": fault.reason} if fault else {})
