import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
figures = SimpleNamespace(**runpy.run_path(BENCHMARKS / "figures.py"))
measuring = SimpleNamespace(**runpy.run_path(BENCHMARKS / "measuring.py"))


def block(command, content="old"):
    return f"Prose.\n<!-- {command} -->\n\n{content}\n\n<!-- end of {command} -->\n"


@pytest.fixture
def refresh(tmp_path):
    (tmp_path / "echo.py").write_text("import sys; print('\\nε \\\\1', *sys.argv[1:])", encoding="utf-8")
    (tmp_path / "broken.py").write_text("print('half a table'); raise SystemExit(1)")
    (tmp_path / "silent.py").touch()
    (tmp_path / "meddler.py").write_text(
        f"import pathlib; page = pathlib.Path({str(tmp_path / 'page.md')!r})\n"
        "page.write_text(page.read_text().replace('old', 'theirs')); print('ours')"
    )

    def run(text, *names):
        (page := tmp_path / "page.md").write_text(text)
        return figures.refresh(Path("my data"), list(names), page, tmp_path), page.read_text(encoding="utf-8")

    return run


def test_output_replaces_its_block_and_nothing_else(refresh):
    written = block("echo.py DATA", "ε \\1 my data") + block("echo.py DATA b", "ε \\1 my data b")
    assert refresh(block("echo.py DATA", "long " * 99) + block("echo.py DATA b")) == ([], written)


def test_a_name_picks_a_block_or_all_of_a_scripts(refresh):
    page = block("echo.py a") + block("echo.py b") + block("broken.py")
    assert refresh(page, "echo-b") == ([], page.replace(block("echo.py b"), block("echo.py b", "ε \\1 b")))
    assert refresh(page, "echo")[1].count("ε") == 2
    with pytest.raises(SystemExit, match="echo-a echo-b broken"):
        refresh(page, "echo-c")


def test_a_failure_keeps_its_block_and_the_rest_still_run(refresh):
    kept = block("broken.py") + block("silent.py")
    assert refresh(kept + block("echo.py")) == (["broken", "silent"], kept + block("echo.py", "ε \\1"))


def test_a_block_that_another_run_saved_meanwhile_is_kept(refresh):
    _, page = refresh(block("echo.py") + block("meddler.py"), "meddler")
    assert page == block("echo.py", "theirs") + block("meddler.py", "ours")


def test_a_block_without_an_end_is_refused(refresh):
    with pytest.raises(SystemExit, match="no end marker"):
        refresh("<!-- silent.py -->\n" + block("echo.py"))


def test_the_pages_blocks_have_names_of_their_own():
    names = [figures.names_of(command)[0] for command in figures.chosen(figures.PAGE, [])]
    assert len(set(names)) == len(names) > 0


def test_a_process_is_charged_its_own_memory_and_not_its_parents():
    _held = b"x" * 2**28
    cost = measuring.process(sys.executable, "-c", "print(len(b'x' * 2**26))")
    assert 64 < cost.megabytes < 128
    assert cost.printed == f"{2**26}\n"
    with pytest.raises(RuntimeError, match="the cause"):
        measuring.process(sys.executable, "-c", "raise SystemExit('the ' + 'cause')")
