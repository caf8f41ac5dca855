"""Run the benchmarks, one at a time, and write what they print into docs/figures.md.

    python benchmarks/figures.py DATA [NAME...]

The page is the list of what runs: a command's output goes between `<!-- methods.py DATA slow -->` and
`<!-- end of methods.py DATA slow -->`. That block's NAME is `methods-slow`, and `methods` names all of the script's.
"""

import argparse
import fcntl
import re
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "figures.md"
OPENING = re.compile(r"^<!-- (\w+\.py.*) -->$", re.MULTILINE)


def names_of(command: str) -> tuple[str, str]:
    """The block's own name, and its script's."""
    script, *words = command.replace(".py", "", 1).split()
    return "-".join([script, *(word for word in words if word != "DATA")]), script


def around(text: str, command: str) -> tuple[str, str]:
    """The page before and after a block's content."""
    before, opening, rest = text.partition(f"<!-- {command} -->\n")
    content, closing, after = rest.partition(f"<!-- end of {command} -->")
    if not closing or OPENING.search(content):
        raise SystemExit(f"The block of `{command}` has no end marker.")
    return before + opening, closing + after


def save(page: Path, command: str, printed: str) -> None:
    """The page is read again under a lock, since another run may have saved a block meanwhile."""
    with page.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        before, after = around(file.read(), command)
        file.seek(0)
        file.write(f"{before}\n{printed.strip()}\n\n{after}")
        file.truncate()


def chosen(page: Path, names: list[str]) -> list[str]:
    with page.open(encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        text = file.read()
    commands = OPENING.findall(text)
    for command in commands:
        around(text, command)
    if unknown := set(names).difference(*map(names_of, commands)):
        known = " ".join(names_of(command)[0] for command in commands)
        raise SystemExit(f"No block is named {', '.join(sorted(unknown))}. The names are: {known}")
    return [command for command in commands if not names or set(names) & set(names_of(command))]


def refresh(data: Path, names: list[str], page: Path = PAGE, scripts: Path = HERE) -> list[str]:
    """Returns the names of the benchmarks that failed, whose blocks stay as they were."""
    failed = []
    for command in chosen(page, names):
        (script, *words), (name, _), start = command.split(), names_of(command), time.perf_counter()
        arguments = [data if word == "DATA" else word for word in words]
        child = subprocess.run(
            [sys.executable, "-X", "utf8", scripts / script, *arguments], stdout=subprocess.PIPE
        )
        if done := child.returncode == 0 and child.stdout.strip():
            save(page, command, child.stdout.decode())
        else:
            failed.append(name)
        print(
            f"{name}: {'saved' if done else 'FAILED'} after {time.perf_counter() - start:.0f} s", flush=True
        )
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("names", nargs="*", metavar="NAME")
    given = parser.parse_args()
    if not given.data.is_dir():
        parser.error(f"{given.data} is not a folder")
    if failures := refresh(given.data, given.names):
        sys.exit(f"Failed, and left as they were: {' '.join(failures)}")
