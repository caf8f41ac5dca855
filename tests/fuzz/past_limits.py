"""`past_limits.py FOLDER` prints what becomes of inputs past the limits, under caps on CPU and memory."""

import gzip
import hashlib
import json
import resource
import sys
from functools import partial
from pathlib import Path

import psutil
import safetensors.numpy
from fuzz.mutations import as_json, as_toml, with_value
from parties.world import World
from support import cohorts

import confide
from confide.api.site_settings import read_identifiers
from confide.kernel.messages import MAX_MESSAGE_BYTES, REASONS, Note, Reply
from confide.kernel.sealing.identity import Identity, Roster
from confide.parties.home import read_roster, roster_document

# Beyond what the imports take. Without their limits, most of these inputs need many times as much of one.
ROOM_BYTES, CPU_SECONDS = 2 * 2**30, 60
FOLDER = Path(sys.argv[1])
WORLD = World(FOLDER / "world", patients=20)
OUTCOME, NUMBER = cohorts.DOCUMENT["outcomes"]["ill"], {"range": [0, 1]}
WORDS = {"kind": "words", "buckets": 2**24, "width": 1024}


def written(name, content=b"", size=None):
    """With `size`, a file of that many zeros that takes no room on the disk."""
    (FOLDER / name).parent.mkdir(exist_ok=True)
    with (FOLDER / name).open("wb") as file:
        file.write(content)
        file.truncate(size)
    return FOLDER / name


def check(content=b"", size=None):
    confide.check(written("study.toml", content, size))


def changed(**keys):
    document = cohorts.DOCUMENT
    for key, value in keys.items():
        document = with_value(document, key.split("__"), value)
    return document


def study(**keys):
    return lambda: check(as_toml(changed(**keys)))


def named(count, table):
    return {f"n{number}": table for number in range(count)}


def data(name, content=b"", size=None):
    confide.check(cohorts.DOCUMENT, written(name, content, size))


def many_tables():
    for number in range(1001):
        written(f"tables/{number}.csv", b"id\n1\n")
    confide.check(cohorts.DOCUMENT, FOLDER / "tables")


def saved(document=cohorts.DOCUMENT, metrics=b"{}", size=None, **model):
    weights = safetensors.numpy.save({})
    model |= {"format": 1, "study": document, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    written("result/model.json", as_json(model))
    written("result/model.safetensors", weights, size)
    written("result/metrics.json", metrics)
    confide.load(FOLDER / "result")


def many_sites():
    cards = [Identity(f"{n}", "site").card.but(transport=WORLD.roster.lead.transport) for n in range(501)]
    read_roster(
        written("roster.json", roster_document(Roster.model_construct(cards=(WORLD.roster.lead, *cards))))
    )


def letter(content):
    code = Note.from_bytes(Reply.from_bytes(WORLD.sites["ash"].handle(content)).note.body).code
    raise confide.ConfideError(REASONS[code])


MINUTES = named(500, {"take": "zeros", "every": 1})
HEADER = b"id,age,sleep,ward,ill\n"
LONG_LEVELS = [f"level {number:0200}" for number in range(1000)]
ONE_COLUMN = {"centre": [0], "scale": [1], "limit": 1.0}
# Each case, and words of the message that must refuse it.
CASES = {
    "a study of 8 GB": (partial(check, size=8 * 10**9), "limit of 2 MB"),
    "a study with no end": (lambda: confide.check("/dev/zero"), "limit of 2 MB"),
    "nested lists": (partial(check, b"a = " + b"[" * 10**6), "16 deep"),
    "nested keys": (partial(check, b"a." * 900_000 + b"a = 1"), "16 deep"),
    "nested tables": (partial(check, b"[" + b"'a' . " * 300_000 + b"a]"), "16 deep"),
    "nested candidates": (study(compare__grid__model__hidden=json.loads("[" * 99 + "]" * 99)), "16 deep"),
    "digits": (partial(check, b"a = " + b"9" * 10**6), "thousands of digits"),
    "a whole number": (study(preprocessing__pca=2**63), "64 bits"),
    "keys of a table": (study(features=named(90_000, {"x": 1})), "limit is 20,000"),
    "entries of a list": (study(model__hidden=[[]] * 400_000), "limit is 200,000"),
    "codes of a list": (study(features__age__missing=[[]] * 200_000), "limit is 10,000"),
    "a name": (study(name="a" * 10**6), "500 characters"),
    "a study as it is sent": (
        lambda: confide.check(changed(features=named(20, {"levels": LONG_LEVELS}))),
        "limit of 2 MB",
    ),
    "features": (study(features=named(5001, NUMBER)), "5000"),
    "outcomes": (study(outcomes=named(51, OUTCOME)), "50"),
    "levels": (study(features__ward__levels=list(range(1001))), "1000"),
    "columns": (study(features=named(21, {"levels": list(range(1000))})), "limit is 20,000"),
    "features of minutes": (study(actigraphy__features=MINUTES), "limit is 5,000"),
    "candidate codes": (study(features__c={"kind": "codes", "ranges": [[1, 10**17]]}), "200,000"),
    "voxels": (study(features__v={"kind": "volume", "grid": [512] * 3}), "16,777,216"),
    "steps": (study(features__m={"kind": "motion", "seconds": 1e15}), "2,000 steps"),
    "widths": (study(model__hidden=[4096] * 8), "limit is 10,000,000"),
    "word vectors": (study(features__w=WORDS, model__kind="text-cnn"), "limit is 10,000,000"),
    "nodes": (study(model={"kind": "forest", "trees": 2000, "depth": 64}), "1,000,000"),
    "rounds": (study(training__rounds=10**9), "10000"),
    "passes": (study(training={"method": "fedavg", "rounds": 10_000, "local_epochs": 100}), "limit is 5,000"),
    "passes of candidates": (
        study(task="compare", training__method="fedavg", compare__grid__training__rounds=[3000, 4000]),
        "limit is 5,000",
    ),
    "a grid": (study(task="compare", compare__grid__model=named(9000, [1, 2])), "limit is 100"),
    "a small epsilon": (study(privacy__epsilon=1e-300), "from 0.01"),
    "a small delta": (study(privacy__delta=1e-300), "privacy.delta"),
    "synthetic patients": (partial(confide.simulate, cohorts.DOCUMENT, synthetic=10**12), "10,000,000"),
    "a table of 8 GB": (partial(data, "large.csv", b"id\n", 8 * 10**9), "limit of 4 GB"),
    "columns of a table": (partial(data, "wide.csv", ",".join(named(60_000, 0)).encode() + b"\n"), "50,000"),
    "rows of a table": (
        lambda: data("long.csv.gz", gzip.compress(HEADER + b"1,1,1,a,1\n" * (10**7 + 1), 1)),
        "10,000,000 rows",
    ),
    "tables of a folder": (many_tables, "1,000 tables"),
    "withdrawals": (lambda: read_identifiers(written("gone.txt", size=8 * 10**9)), "limit of 50 MB"),
    "a roster of 8 GB": (lambda: read_roster(written("roster.json", size=8 * 10**9)), "limit of 2 MB"),
    "a nested roster": (lambda: read_roster(written("roster.json", b"[" * 10**6)), "damaged"),
    "sites": (many_sites, "500 sites"),
    "weights of 8 GB": (partial(saved, size=8 * 10**9), "limit of 250 MB"),
    "values of a result": (
        lambda: saved(metrics=b'{"a": [' + b"[]," * 30_000_000 + b"1]}"),
        "10,000,000 values",
    ),
    "nested metrics": (partial(saved, metrics=b'{"a":' * 500 + b"1" + b"}" * 500), "16 deep"),
    "a saved study's model": (
        partial(
            saved,
            changed(features={"w": WORDS}, model__kind="text-cnn"),
            preprocessing=ONE_COLUMN,
            capacity=1,
        ),
        "10,000,000 weights",
    ),
    "a large message": (lambda: letter(bytes(MAX_MESSAGE_BYTES + 1)), "limit of 256 MB"),
    "a nested message": (partial(letter, b"\x91" * 10**6), "malformed"),
    "lists that promise much": (partial(letter, b"\xdd\x00\x0f\x00\x00" * 1000 + bytes(10**6)), "malformed"),
    "entries of a message": (
        lambda: letter(b"\xdc\x0f\xa0" + (b"\xdc\x0f\xa0" + b"\x81\xa0\x80" * 4000) * 4000),
        "malformed",
    ),
}


def outcome(case, words):
    try:
        case()
    except confide.ConfideError as error:
        return "refused" if words in str(error) else str(error)
    return "accepted"


if __name__ == "__main__":
    # Libraries reserve addresses for their threads when first used.
    confide.check(changed(model__kind="logistic"), cohorts.cohort(20))
    process = psutil.Process()
    resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + ROOM_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + CPU_SECONDS,) * 2)
    for name, (case, words) in CASES.items():
        print(f"{name}: {outcome(case, words)}", flush=True)
