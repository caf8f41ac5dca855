"""confide fetch"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import confide


def define(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="STUDY", help="a study file")
    parser.add_argument("--to", type=Path, metavar="FOLDER", help="fill a folder for a site with no internet")


def execute(arguments: Namespace) -> None:
    folders = confide.fetch(arguments.study, arguments.to)
    print("\n".join(f"Ready in {folder}" for folder in folders) or "The study names no pretrained model.")
