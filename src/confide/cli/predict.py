"""confide predict"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import confide


def define(parser: ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="DIR", help="a result folder")
    parser.add_argument(
        "data", metavar="DATA", help="a table or a folder of tables; it needs no outcome columns"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.csv", help="a row for each of DATA's"
    )
    parser.add_argument("--mapping", type=Path, metavar="FILE", help="the site's mapping file")
    parser.add_argument("--site", metavar="NAME", help="use this simulated site's personal layers")
    parser.add_argument("--shared", action="store_true", help="leave this site's personal layers aside")


def execute(arguments: Namespace) -> None:
    result, site, shared = confide.load(arguments.result), arguments.site, arguments.shared
    table = confide.predict(
        result, arguments.data, out=arguments.out, mapping=arguments.mapping, site=site, shared=shared
    )
    personal = None if shared else result.personal_model(site)
    if personal and personal.figures.get("kept") == "personal":
        print(f"Used the personal layers of {personal.site}.")
    elif personal:
        print(f"Used the shared model: personal layers were not clearly better at {personal.site}.")
    elif result.study.training.personal:
        print("Used the shared model, with no site's personal layers.")
    print(f"Scored {len(table):,} rows into {arguments.out}. These are research estimates, not diagnoses.")
    if blank := table[:, -1].null_count():
        print(
            f"Each row is a person's day. {blank:,} stay blank, since too few of the days up to them have data."
        )
