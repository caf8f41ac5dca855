"""Studies on loopback while their parties are killed at random. It fails if anything is lost or charged twice."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from confide.api.loopback import Loopback

# This folder's network.py would hide the tests' package of that name.
sys.path.remove(str(Path(__file__).resolve().parent))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from network.soak import soak
from parties.world import write_sites


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--kills", type=int, default=3, help="in each study")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    def report(kind, killed):
        print(f"{kind}: whole after killing {', '.join(killed) or 'nobody'}", file=sys.stderr, flush=True)

    with (
        TemporaryDirectory() as scratch,
        Loopback(Path(scratch), write_sites(Path(scratch)), patient="id", epsilon=100.0) as consortium,
    ):
        consortium.start()
        kills = soak(consortium, options.studies, options.seed, options.kills, report)
    by_party = ", ".join(f"{party} {count}" for party, count in sorted(kills.items()))
    print(
        f"{options.studies} studies on synthetic records went through {kills.total()} kills ({by_party}), "
        "and nothing was lost or charged twice."
    )


if __name__ == "__main__":
    main()
