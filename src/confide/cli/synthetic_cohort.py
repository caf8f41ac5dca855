"""confide synthetic-cohort"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

import confide
from confide.cli import given


def define(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--people", type=int, metavar="N", help="default 256")
    parser.add_argument("--days", type=int, metavar="N", help="of each person; default 28")
    parser.add_argument("--sites", type=int, metavar="N", help="named in the column `site`; default 3")
    parser.add_argument("--seed", type=int, metavar="S", help="another seed gives other people; default 0")
    parser.add_argument("--trend", action=BooleanOptionalAction, help="plant a trend over days (the default)")
    parser.add_argument(
        "--shared", action=BooleanOptionalAction, help="give the scales one cause (the default)"
    )


def execute(arguments: Namespace) -> None:
    options = given(arguments, "people", "days", "sites", "seed", "trend", "shared")
    out = confide.synthetic_cohort(arguments.out, **options)
    print(f"Wrote synthetic days and forms into {out}. They describe no real person.")
