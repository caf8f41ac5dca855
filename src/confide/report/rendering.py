"""The report, as files by name: one page that needs nothing else, and each of its figures as SVG."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from confide.analyses.accounts import account_of
from confide.errors import ConfideError
from confide.report.page import page_of
from confide.study import Study


def render(study: Study, metrics: dict[str, Any]) -> dict[str, bytes]:
    """`metrics` may come from another party: its strings stay text, and name no file."""
    try:
        page = page_of(study, metrics)
        drawing = _templates().get_template("chart.svg")
        drawn = {
            f"figures/{figure.name}.svg": drawing.render(chart=figure.chart).encode()
            for figure in page.figures()
            if figure.chart
        }
        drawn |= account.files if (account := account_of(study, metrics)) else {}
        return {"report.html": _templates().get_template("page.html").render(page=page).encode(), **drawn}
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ConfideError(
            f"the metrics of `{study.name}` are damaged, so there is no report. Ask the lead for its folder."
        ) from error


@cache
def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
