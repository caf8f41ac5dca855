"""Brain studies on public data, and the memory that volumes take.

python benchmarks/brain.py DATA [abide] [adhd] [memory]

ABIDE I is by Di Martino et al., and the ADHD series by Schirmer et al. (2021). The volumes are copies of the
MNI152 template.
"""

import shutil
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
from measuring import example, header, say, show

import confide
from confide.data.loading import load_records
from confide.study import parse_study

TEMPLATE = "MNI152_T1_2mm_brain.nii.gz"


def abide(data: Path) -> None:
    """Each seed is another split by person. Pooled is the same study on all records in one place."""
    header("ABIDE, exact: seed", "Sites", "Federated AUC", "Pooled AUC")
    for seed in range(2):
        found = confide.simulate(
            example("abide"), data / "abide", site_column="SITE_ID", seed=seed, compare=True
        ).metrics
        scores = found["comparison"]["autism"]
        show(seed, len(scores["sites"]), f"{scores['federated']:.4f}", f"{scores['pooled']:.4f}")


def adhd(data: Path) -> None:
    header("adhd-fmri, exact, three sites", "Test AUC (95%)")
    for kind in ("experts", "logistic"):
        study = example("adhd-fmri", model={"kind": kind})
        found = confide.simulate(study, data / "adhd-fmri", n_sites=3, seed=0).metrics["outcomes"]["adhd"]
        low, high = found["auc_interval"]
        show(kind, f"{found['auc']:.2f} ({low:.2f} to {high:.2f})")


def bids_of(image: Path, people: int, folder: Path) -> Path:
    """Copies of the image, under made-up labels."""
    names = [f"sub-{person:03}" for person in range(people)]
    for name in names:
        (anat := folder / name / "anat").mkdir(parents=True)
        shutil.copyfile(image, anat / f"{name}_T1w.nii.gz")
    labels = np.resize(["depression", "control"], people)
    table = pl.DataFrame({"participant_id": names, "age": 40, "diagnosis": labels})
    table.write_csv(folder / "participants.tsv", separator="\t")
    return folder


def memory(data: Path) -> None:
    """Python's and NumPy's peak. Pages of the mapped file are the system's to drop, and are not counted."""
    study, peaks = parse_study(example("mri")), {}
    # The first run pays for imports.
    for people in (2, 20, 200):
        with tempfile.TemporaryDirectory() as scratch:
            site = bids_of(data / "mri" / TEMPLATE, people, Path(scratch))
            tracemalloc.start()
            load_records(study, site)
            peaks[people] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
    say(f"Reading 20 volumes peaks at {peaks[20]:.1f} MB, and 200 at {peaks[200]:.1f} MB.")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (abide, adhd, memory)}
    for name in sys.argv[2:] or benchmarks:
        benchmarks[name](Path(sys.argv[1]))
