"""How often the report's 95% intervals hold the population's value, over simulated studies of synthetic patients.

python benchmarks/coverage.py [STUDIES] [--all]

Queries are answered directly, with their real noise. The target is 92% to 99%. --all lists every figure.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measuring import header, say, show
from support import scoring

# The outcome's kind, ε, the test patients, and the intercept that sets the prevalence.
SETTINGS = [
    ("binary", 1.0, 400, 0.5),
    ("binary", 1.0, 1200, -3.0),
    ("binary", 1.0, 6000, -3.0),
    ("binary", 8.0, 6000, -2.0),
    ("score", 1.0, 1200, -2.0),
    ("score", 4.0, 6000, -2.0),
    ("bands", 1.0, 3000, -2.0),
    ("binary", float("inf"), 1200, -2.0),
    ("score", float("inf"), 1200, -2.0),
]


def main() -> None:
    studies = next((int(argument) for argument in sys.argv[1:] if argument.isdigit()), 200)
    listed, shares, too_wide = "--all" in sys.argv, [], 0
    for kind, epsilon, patients, intercept in SETTINGS:
        if listed:
            title = f"{kind}, ε = {epsilon:g}, {patients:,} test patients at three sites"
            header(title, "Covered", "Width", "Bias", "Hidden as too noisy")
        figures = scoring.coverage(scoring.study(kind, epsilon), patients, studies, intercept)
        for name, rows in figures.items():
            held, width, bias, swamped = rows.mean(axis=0)
            shares.append(held)
            # A swamped interval often spans all that is possible, so it can only be too narrow.
            too_wide += held > 0.99 and swamped < 0.5
            if listed:
                show(name, f"{held:.1%}", f"{width:.3f}", f"{bias:.3f}", f"{swamped:.0%}")
    low = [share for share in shares if share < 0.92]
    say(
        f"Of {len(shares)} figures, each over {studies} simulated studies, {len(shares) - len(low)} have 95% intervals "
        "that hold the truth at least 92% of the time."
        + (f" The other {len(low)} do so {min(low):.1%} to {max(low):.1%} of the time." if low else "")
        + f" Of those that the report mostly shows, {too_wide} are covered over 99% of the time."
    )


if __name__ == "__main__":
    main()
