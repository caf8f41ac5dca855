"""The tasks whose findings are not a model's performance, and who tells of each."""

from collections.abc import Callable

from confide.analyses.describe.report import baseline_account
from confide.analyses.regress.report import regression_account
from confide.analyses.select.report import selection_account
from confide.analyses.vertical import report
from confide.report import words
from confide.report.blocks import Account
from confide.report.words import Record
from confide.study import Study

ACCOUNTS: dict[str, Callable[[Study, Record], Account]] = {
    "vertical": report.account,
    "vertical_predict": report.account,
    "describe": baseline_account,
    "regress": regression_account,
    "select": selection_account,
}


def account_of(study: Study, metrics: Record) -> Account | None:
    """None where the metrics are those of a prediction model."""
    if study.task in ACCOUNTS:
        return ACCOUNTS[study.task](study, metrics)
    if "participants" in metrics or "outcomes" in metrics:
        return None
    sites = words.sites(metrics)
    return Account(f"The task “{study.task}” ran at {sites}.", ["The figures are in metrics.json."])
