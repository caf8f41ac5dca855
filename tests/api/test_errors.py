"""Errors carry a code, and name arguments in the words of whoever called."""

import ast
import re
from pathlib import Path

import pytest
from parties.world import World, write_study

import confide
from confide import ConfideError, ErrorCode
from confide.cli import main
from confide.cli.vocabulary import CommandLine
from confide.errors import coded
from confide.vocabulary import action, argument

SOURCE = Path(confide.__file__).parent
# The first starts `confide` processes. The others write stored documents, which read the same whoever asked for them.
WITH_COMMANDS = {"api/loopback.py", "report/page.py", "exporting/agreement.py", "data/drafting/draft.py"}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def trees():
    for path in sorted(SOURCE.rglob("*.py")):
        if (name := path.relative_to(SOURCE)).parts[0] != "cli":
            yield name.as_posix(), ast.parse(path.read_text("utf-8"))


def test_no_message_outside_the_command_line_names_a_flag_or_a_command():
    found = []
    for name, tree in trees():
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        flag = r" --[a-z]" if name == "api/loopback.py" else r"(?<![\w-])--[a-z]{3,}"
        pattern = flag if name in WITH_COMMANDS else rf"{flag}|[`“]confide |\bDATA\b"
        found += [
            f"{name}:{node.lineno}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant)
            and node not in docstrings
            and re.search(pattern, str(node.value))
        ]
    assert found == []


def test_no_name_is_worded_on_import_when_the_front_end_is_not_yet_known():
    found = [
        f"{name}:{node.lineno}"
        for name, tree in trees()
        for statement in tree.body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("argument", "action")
    ]
    assert found == []


def test_each_front_end_has_its_own_words():
    def words():
        return [
            argument("n_sites", "N"),
            argument("sites"),
            action("site.studies"),
            action("fetch", "STUDY", to="DIR"),
        ]

    with CommandLine("simulate").in_use():
        assert words() == ["--sites N", "DATA", "`confide site list`", "`confide fetch STUDY --to DIR`"]
    with CommandLine("run").in_use():
        assert argument("sites") == "--sites"
    assert words() == [
        "`n_sites=N`",
        "`sites`",
        "`confide.site().studies()`",
        "`confide.fetch(STUDY, to=DIR)`",
    ]


@pytest.mark.parametrize("text", ["skew", "--skew", "n_sites", "{skew}"])
def test_a_users_text_is_quoted_as_it_is(text, world, capsys):
    study = write_study(world.folder)
    with pytest.raises(ConfideError) as error:
        confide.simulate(study, synthetic=50, skew=text)
    assert str(error.value).startswith(f"`skew`: `{text}` is no kind")
    assert (
        main(["simulate", str(study), "--synthetic=50", f"--skew={text}", f"--out={world.folder / 'out'}"])
        == 2
    )
    assert capsys.readouterr().err.startswith(f"confide: --skew: `{text}` is no kind")


@pytest.mark.parametrize(
    ("code", "mistake"),
    [
        ("argument", lambda ash, folder: confide.simulate(write_study(folder))),
        ("study", lambda ash, folder: confide.check({"name": "empty"})),
        ("study", lambda ash, folder: confide.check(write_study(folder, preprocessing={"pca": 8}))),
        ("data", lambda ash, folder: confide.check(write_study(folder), folder / "none.csv")),
        ("data", lambda ash, folder: confide.simulate(write_study(folder), folder / "none.csv", n_sites=3)),
        ("data", lambda ash, folder: ash.approve(write_study(folder), data=folder / "none.csv")),
        ("result", lambda ash, folder: confide.load(folder)),
        ("home", lambda ash, folder: confide.site(folder / "nobody").budget()),
        ("policy", lambda ash, folder: ash.policy(epsilon=-1)),
        ("policy", lambda ash, folder: ash.approve(write_study(folder, epsilon=float("inf")))),
        ("budget", lambda ash, folder: ash.approve(write_study(folder, epsilon=20.0))),
        ("ledger", lambda ash, folder: ash.verify(noted="0" * 64)),
        ("not_found", lambda ash, folder: ash.refuse(99)),
        ("not_found", lambda ash, folder: ash.withdraw(["nobody"])),
    ],
)
def test_a_mistake_has_its_code(code, mistake, world):
    with pytest.raises(ConfideError) as error:
        mistake(confide.site(world.folder / "ash"), world.folder)
    assert error.value.code is ErrorCode(code)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (ConfideError("a"), "data"),
        (ConfideError("a", ErrorCode.ARGUMENT), "argument"),
        (confide.RunError("a"), "run"),
    ],
)
def test_the_most_exact_code_stays(error, code):
    with pytest.raises(ConfideError), coded(ErrorCode.STUDY), coded(ErrorCode.DATA):
        raise error
    assert error.code == code


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[2] / "docs" / "results.md").read_text("utf-8")
    assert [code for code in ErrorCode if f"| `{code}` |" not in manual] == []


def test_a_lost_ledger_has_its_code_and_its_mend(tmp_path):
    World(tmp_path)
    (tmp_path / "ash" / "ledger.sqlite").unlink()
    with pytest.raises(ConfideError, match=r"`confide.site\(\).restore\(BACKUP\)`") as error:
        confide.site(tmp_path / "ash").budget()
    assert error.value.code is ErrorCode.LEDGER
