"""The lead of a vertical study: it calls each step in turn, and carries parcels that it cannot read."""

import json
from collections.abc import Callable, Mapping

from confide.analyses.pipeline import privacy_figures, schedule_of
from confide.analyses.result import Result
from confide.analyses.vertical.parcels import FOR_LEAD, Call, Outbox, Post
from confide.analyses.vertical.schedule import STEPS, senders
from confide.analyses.vertical.settings import Vertical
from confide.errors import Hopeless
from confide.federation.watcher import Watcher
from confide.kernel.messages import Refusal


def conduct(
    post: Post, relay: Callable[[Mapping[str, bytes]], Mapping[str, bytes]], watcher: Watcher
) -> Result:
    """`relay` takes each site its call, and brings back its answer."""
    study, outboxes = post.proposal.study, dict[str, Outbox]()
    try:
        for number, step in enumerate(STEPS, start=1):
            watcher.announced(f"Step {number} of {len(STEPS)}: {step}.")
            calls = {
                site: Call(
                    step=step,
                    cohort=post.cohort,
                    parcels={sender: outbox.parcels[site] for sender, outbox in outboxes.items()},
                ).to_bytes()
                for site in senders(study, step)
            }
            outboxes = {site: Outbox.from_bytes(answer) for site, answer in relay(calls).items()}
        ((site, outbox),) = outboxes.items()
        report = json.loads(post.unwrap("report", site, outbox.parcels[FOR_LEAD]))
        found = {
            key: report[key] for key in ("people", *(() if study.settings(Vertical).model else ("outcomes",)))
        }
    except (Refusal, ValueError, LookupError, TypeError):
        raise Hopeless(
            "A site's answer is malformed. Install the same version of Confide everywhere, then start again."
        ) from None
    privacy = privacy_figures(schedule_of(study)) | {"protects": "outcomes"}
    names = {
        "site_names": list(post.proposal.sites),
        "run": post.run,
        "model": study.settings(Vertical).model or post.run,
    }
    return Result(study, None, {"privacy": privacy, **names, **found})
