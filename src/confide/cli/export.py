"""confide export"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import confide


def define(parser: ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="DIR", help="a result folder")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.onnx", help="the card goes to FILE.md"
    )
    parser.add_argument("--int8", action="store_true", help="round the weights to 8 bits, for a smaller file")


def execute(arguments: Namespace) -> None:
    from confide.exporting.card import fidelity_of

    exported = confide.export(arguments.result, arguments.out, int8=arguments.int8)
    print(f"Wrote {exported.path} ({exported.path.stat().st_size:,} bytes) and its card, {exported.card}.")
    print(fidelity_of(exported.agreement, int8=arguments.int8))
    for warning in exported.warnings:
        print(f"Warning: {warning}")
