"""Each kind of record, from a site's files through real processes to a prediction at that site."""

import json
import tomllib
from pathlib import Path

import pytest
import tomli_w
from support import brains, cohorts, sensors, texts, voices

import confide
from confide.study import parse_study

SENSING = tomllib.loads((Path(__file__).parents[2] / "examples" / "sensing.toml").read_text())


def written(table, folder):
    table.write_csv(folder / "table.csv")
    return folder / "table.csv"


def daily(folder):
    return confide.synthetic_cohort(folder / "cohort", people=20, sites=1)


KINDS = {
    "forest": lambda folder: (cohorts.study(model={"kind": "forest"}), written(cohorts.cohort(60), folder)),
    "windows": lambda folder: (parse_study(SENSING), daily(folder)),
    "keys": lambda folder: (
        sensors.typing_study(training={"personal": "last"}),
        sensors.write_site(folder, 30),
    ),
    "motion": lambda folder: (sensors.motion_study(), sensors.write_site(folder, 30)),
    "text": lambda folder: (texts.study(texts.encoder()), written(texts.table(30), folder)),
    "mfcc": lambda folder: (voices.study("mfcc"), voices.write_site(folder, 12)),
    "volume": lambda folder: (brains.volume_study(), brains.write_volumes(folder, 8)),
    "connectivity": lambda folder: (brains.experts_study(), brains.write_series(folder, 20, "one")),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_study_runs_and_each_site_predicts_with_its_result(consortium, kind, tmp_path):
    study, data = KINDS[kind](tmp_path)
    document = json.loads(study.canonical()) | {"name": kind, "privacy": {"epsilon": 1.0}}
    if kind != "forest":
        document["training"] = document.get("training", {}) | {"rounds": 2}
    path = consortium.folder / f"{kind}.toml"
    path.write_text(tomli_w.dumps(document))
    for steward in consortium.stewards.values():
        steward.policy(patient=study.data.patient)
    try:
        for steward in consortium.stewards.values():
            steward.approve(path, data=data)
        result = confide.run(path, out=path.with_suffix(""), home=consortium.lead.home.path)
    finally:
        for steward in consortium.stewards.values():
            steward.policy(patient="id")
    outcome, expected = next(iter(study.outcomes)), result.predict(data)
    assert len(expected) and expected[outcome].is_between(0, 1).all()
    for steward in consortium.stewards.values():
        scored = confide.predict(steward.studies()[-1]["result"], data)
        assert len(scored) == len(expected) and (kind == "keys" or scored.equals(expected))
