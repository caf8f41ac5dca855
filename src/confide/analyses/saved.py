"""The saved model that a study validates or starts from. A study has no paths, so the lead supplies it."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from confide.analyses.result import Result
from confide.analyses.transfer.inheritance import Inheritance
from confide.errors import ConfideError
from confide.study import Study


def saved_model(study: Study, source: str | Path | Result | None, out: str | Path | None) -> Result | None:
    """The model that `study` is to validate or start from, if it fits. Call it before any budget is spent."""
    if (study.task in ("validate", "transfer")) != (source is not None):
        raise ConfideError(
            f"`{study.name}` {'validates' if study.task == 'validate' else 'starts from'} a saved model. "
            "Give that model's result folder with --model."
            if source is None
            else f'--model: `{study.name}` takes no saved model. To validate one, set task = "validate"; '
            'to start from one, task = "transfer".'
        )
    if source is None:
        return None
    if out is not None and not isinstance(source, Result) and Path(out).resolve() == Path(source).resolve():
        raise ConfideError(
            f"--out: {out} holds the model and the report of its training. Choose another folder."
        )
    saved = source if isinstance(source, Result) else Result.load(source)
    _ = saved.model
    if study.task == "transfer":
        Inheritance(study, saved)
    elif differences := list(_differences(study, saved.study)):
        raise ConfideError(
            f"`{study.name}` does not describe the saved model of `{saved.study.name}`: {'; '.join(differences[:8])}. "
            "Copy those entries from the model's study, which is also in its model.json. Only `column`, `items`, "
            "`missing`, `optional` and `first_code` may differ."
        )
    return saved


def origin(saved: Result) -> dict[str, Any]:
    """Where the model came from. Its metrics may be another party's, or those of an earlier validation."""
    earlier = saved.metrics.get("validated_model")
    source = earlier if isinstance(earlier, dict) else {"sites": saved.metrics.get("site_names")}
    sites = source.get("sites")
    return {
        "study": str(source.get("study", saved.study.name)),
        "sites": list(map(str, sites)) if isinstance(sites, list) else [],
        "fingerprint": hashlib.sha256(saved.files()["model.safetensors"]).hexdigest(),
    }


def _differences(study: Study, trained: Study) -> Iterator[str]:
    ours, theirs = _essentials(study), _essentials(trained)
    for key in {**theirs, **ours}:
        if key not in ours or key not in theirs:
            yield f"{key} is {'missing here' if key in theirs else 'not in the model'}"
        elif ours[key] != theirs[key]:
            yield f"{key} differs"
    if ours == theirs and list(ours) != list(theirs):
        yield "the outcomes or the features are in another order"


def _essentials(study: Study) -> dict[str, object]:
    """What gives the weights their meaning, as opposed to how a site's file is read."""
    return {
        **{
            f"outcomes.{name}": (
                outcome.heads(name),
                outcome.instrument,
                outcome.scale,
                set(outcome.positive),
            )
            for name, outcome in study.outcomes.items()
        },
        **{
            f"features.{name}": (feature.range, feature.levels, feature.has)
            for name, feature in study.features.items()
        },
        **{
            f"features.{name}": feature.model_dump(exclude={"column"})
            for name, feature in study.array_features.items()
        },
        "actigraphy.features": study.actigraphy and study.actigraphy.features,
        "model": study.model,
        "preprocessing.pca": study.preprocessing.pca,
    }
