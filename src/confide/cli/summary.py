"""The closing summary of a run, in words that a clinician can read."""

from pathlib import Path
from statistics import median

from confide.analyses.accounts import account_of
from confide.analyses.compare.report import candidates_table
from confide.analyses.result import Result
from confide.cli.display import console, show_table
from confide.report import words


def show_result(result: Result, out: Path) -> None:
    study, metrics = result.study, result.metrics
    if account := account_of(study, metrics):
        _say("What was done", account.done)
        _say("What was found", *account.findings)
        for table in account.tables:
            console.print(f"\n{table.caption}")
            show_table(table.headers, table.rows)
    else:
        _say("What was done", words.what_was_done(study, metrics))
        _say("How well it works", *words.findings(study, metrics))
    if "search" in metrics:
        table = candidates_table(study, metrics["search"])
        _say("The candidates", table.caption)
        show_table(table.headers, table.rows)
    if "comparison" in metrics:
        _say("Against pooling, and each site alone", words.WITHOUT_PRIVACY)
        _show_comparison(metrics["comparison"])
    _say("Privacy", *(account.privacy if account and account.privacy else [words.privacy(study)]))
    for warning in words.warnings(study, metrics):
        console.print(f"\n{warning}", style="yellow")
    console.print(f"\n{words.NOT_A_DIAGNOSIS}")
    console.print(f"The report is {out / 'report.html'}", soft_wrap=True)


def _say(title: str, *paragraphs: str) -> None:
    console.print(f"\n{title}", style="bold")
    for paragraph in paragraphs:
        console.print(paragraph)


def _show_comparison(comparison: words.Record) -> None:
    rows = []
    for name, found in comparison.items():
        alone = [value for value in found["sites"].values() if value is not None]
        values = found["federated"], found["pooled"], median(alone) if alone else None
        written = (words.UNDEFINED if value is None else f"{value:.3f}" for value in values)
        rows.append((f"{name}, {found['measure'].upper()}", *written))
    show_table(("Outcome", "This study", "All records pooled", "A site alone (median)"), rows)
