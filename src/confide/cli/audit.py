"""confide audit"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import confide
from confide.api.returns import Audited


def define(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="STUDY", help="a study file")
    parser.add_argument("--seed", type=int, metavar="S", help="repeat an audit exactly")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def execute(arguments: Namespace) -> None:
    findings = confide.audit(arguments.study, seed=arguments.seed)
    alarming = findings["verdict"] in ("failed", "incomplete")
    if arguments.json:
        print(json.dumps(findings, indent=1))
    else:
        from confide.cli.display import console

        if findings["phases"]:
            _show_phases(findings)
        if not alarming:
            console.print(findings["message"])
    if alarming:
        raise confide.RunError(findings["message"])


def _show_phases(findings: Audited) -> None:
    from confide.cli.display import console, show_table

    console.print(
        f"{findings['study']} claims ε = {findings['epsilon']:g}, δ = {findings['delta']:g}. Synthetic canaries "
        f"show these lower bounds, with {findings['confidence']:.2%} confidence in all of them together. "
        "Planned and measured are shares of a patient's budget."
    )
    show_table(
        ("Phase", "Patients", "Releases", "Planned", "Measured", "ε alone"),
        [
            (
                each["phase"],
                each["patients"],
                str(each["releases"]),
                f"{each['planned']:.1%}",
                f"{each['measured']:,.1%}",
                f"{each['epsilon']:,.2f}",
            )
            for each in findings["phases"]
            if not each["not_audited"]
        ],
    )
    for each in findings["phases"]:
        if each["not_audited"]:
            console.print(f"`{each['phase']}` is not audited: {each['not_audited']}.")
    for part, epsilon in findings["parts"].items():
        console.print(f"A {part} patient: ε ≥ {epsilon:,.2f}")
