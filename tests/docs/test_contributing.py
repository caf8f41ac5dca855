"""The contributors' model and method work by either way of listing them."""

import subprocess
import sys
from pathlib import Path

import pytest
from docs.pages import spans
from docs.reader import Reader

from confide.learning.federating import METHODS
from confide.study.model import MODELS

PAGE = "CONTRIBUTING.md"


def in_the_tables(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    names = vars(__import__("gated")) | vars(__import__("capped"))
    lines = [span for span in spans(PAGE) if span.endswith(",")]
    for table, line in zip((MODELS, METHODS), lines, strict=True):
        [(name, listed)] = eval(f"{{{line}}}", names).items()
        monkeypatch.setitem(table, name, listed)


def as_a_package(monkeypatch):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], check=True)
    [wheel] = Path.cwd().glob("dist/*.whl")
    monkeypatch.syspath_prepend(wheel)


@pytest.mark.parametrize("listed", [in_the_tables, as_a_package])
def test_the_worked_example_learns_and_passes_its_audit(listed, computer, monkeypatch, capsys):
    reader = Reader(PAGE)
    reader.follow(before="import confide")
    try:
        listed(monkeypatch)
        reader.follow()
        assert Path(sys.modules["gated"].__file__).is_relative_to(computer)
        assert Path(sys.modules["capped"].__file__).is_relative_to(computer)
    finally:
        for module in ("gated", "capped"):
            sys.modules.pop(module, None)
    auc, verdict = capsys.readouterr().out.split()
    assert float(auc) > 0.65 and verdict == "passed"
