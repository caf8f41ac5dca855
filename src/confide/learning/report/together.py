"""Several yes-or-no outcomes at once: their means, and results by pattern of labels."""

from collections.abc import Iterator

from confide.learning.report.summary import mean_finding
from confide.report.blocks import PageSection, PageTable, Paragraph
from confide.report.facts import Record
from confide.report.words import estimate, listed
from confide.study import Study


def together_sections(study: Study, metrics: Record) -> Iterator[PageSection]:
    if "patterns" not in metrics:
        return
    heads = [study.heads[place] for place in study.binary_heads]
    rows = [
        (
            listed(row["positive"] or ["none"]),
            *(estimate(row, name, heads[0]) for name in ("share", "right")),
            *(estimate(row.get("outcomes", {}).get(head.name, row), "right", head) for head in heads),
        )
        for row in metrics["patterns"]
    ]
    caption = (
        "By pattern of observed outcomes: its share of the test samples, and how often the model is right at a "
        "threshold of 50%, with 95% intervals."
    )
    headers = "Positive for", "Share", "Right on all", *(f"Right on {head.name}" for head in heads)
    yield PageSection(
        "The outcomes together",
        [*map(Paragraph, mean_finding(study, metrics)), PageTable(caption, headers, rows)],
    )
