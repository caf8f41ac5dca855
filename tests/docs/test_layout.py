"""The code is laid out as docs/architecture.md says."""

import re
import subprocess
import sys
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parents[2]
PLAIN_SIMULATION = """
import sys, confide
study = {
    "name": "plain",
    "outcomes": {"ill": {"column": "ill", "positive": [1]}},
    "features": {"age": {"range": [0, 300]}},
    "privacy": {"epsilon": 1.0},
    "training": {"rounds": 1},
}
confide.simulate(study, sys.argv[1], n_sites=3)
print(*sys.modules)
"""


def test_the_kernel_is_as_large_as_stated():
    files = (ROOT / "src" / "confide" / "kernel").rglob("*.py")
    lines = sum(file.read_bytes().count(b"\n") for file in files)
    stated = re.search(r"about\s([\d,]+)\slines", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert abs(int(stated[1].replace(",", "")) - lines) <= 0.05 * lines


def test_a_plain_simulation_imports_no_other_reader_and_no_partys_home(tmp_path):
    pl.DataFrame({"age": range(300), "ill": [0, 1] * 150}).write_csv(table := tmp_path / "people.csv")
    imported = subprocess.check_output([sys.executable, "-c", PLAIN_SIMULATION, table], text=True).split()
    readers = ("actigraphy", "arrays", "brain", "clinical", "speech", "text", "windows.diary")
    unneeded = {*(f"confide.data.{name}" for name in readers), "confide.parties.home"}
    assert "confide.data.tables.delimited" in imported
    assert not unneeded.intersection(imported)
