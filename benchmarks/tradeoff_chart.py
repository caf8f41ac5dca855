"""The chart of tradeoff.py."""

from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

# Text stays text, and ids do not change from run to run. A white ground is legible in a dark page too.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tradeoff",
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Curves(NamedTuple):
    """`ours` and `peer` hold each seed's AUC, by ε."""

    title: str
    ours: dict[float, list[float]]
    peer: dict[float, list[float]]
    pooled: float
    alone: float


@mpl.rc_context(STYLE)
def draw(jobs: list[Curves], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, job in zip(figure.subplots(1, len(jobs)), jobs, strict=True):
        for label, aucs, colour, marker in (
            ("Confide, defaults", job.ours, "#0072b2", "o"),
            ("Opacus FedAvg, tuned", job.peer, "#d55e00", "s"),
        ):
            means, spreads = np.mean([*aucs.values()], axis=1), np.std([*aucs.values()], axis=1, ddof=1)
            axes.fill_between(
                [*aucs], means - spreads, means + spreads, color=colour, alpha=0.15, linewidth=0
            )
            axes.plot([*aucs], means, color=colour, marker=marker, markersize=4, label=label)
        axes.axhline(job.pooled, color="#222222", linestyle="--", linewidth=1, label="Pooled, no privacy")
        axes.axhline(job.alone, color="#666666", linestyle=":", label="A site alone, no privacy")
        axes.set(title=job.title, xscale="log", xlabel="ε")
        axes.set_xticks([*job.ours], [f"{epsilon:g}" for epsilon in job.ours], fontsize=10)
        axes.minorticks_off()
        axes.locator_params("y", nbins=6)
    figure.axes[0].set_ylabel("AUC")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
