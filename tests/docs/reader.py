"""Someone who does what the pages say, in the current folder."""

import ast
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from docs.pages import blocks, shell_lines, spans

from confide.cli import main

# Every other line of every block is run. Those of `confide` here are still given to its parser.
NOT_RUN = {
    "make demo": "installs packages; `confide demo`, which it calls, is run",
    "make test": "runs these tests",
    "make lint": "runs beside these tests",
    ". .venv/bin/activate": "the tests have their environment",
    "python3 -m venv /opt/confide": "installs packages",
    "/opt/confide/bin/pip install .": "installs packages",
    "export PATH=/opt/confide/bin:$PATH": "installs packages",
    "pytest tests/fuzz": "is among these tests",
    "python benchmarks/soak.py": "takes minutes; tests/network has a short soak",
    "confide hub serve --home /var/lib/confide/hub": "systemd",
    "confide site serve --home /var/lib/confide/site": "systemd",
    "confide check study.toml postgresql://reader@db.hospital.example/cdm": "an outside database",
    "confide fetch study.toml --to models": "downloads a model",
    "export CONFIDE_MODELS=/srv/confide/models": "all tests read their models so",
}


class Step(NamedTuple):
    text: str
    do: Callable[[], object]


class Reader:
    """`left` holds the steps not yet taken: files to save, command lines, and statements of Python.

    `instead` replaces whole words of a command, such as a host or a size. `names` holds Python's variables.
    """

    def __init__(self, *pages):
        self.instead, self.names = {}, {}
        self.left = [step for page in pages for block in blocks(page) for step in self._steps(block)]
        self._in_text = {span for page in pages for span in spans(page)}

    def follow(self, before=None):
        """Take the steps in order: all, or those before the first that begins so."""
        while self.left and not (before and self.left[0].text.startswith(before)):
            self.left.pop(0).do()

    def do(self, start):
        """Take the first step that begins so, or else run the command that the text gives in just these words."""
        if step := next((step for step in self.left if step.text.startswith(start)), None):
            self.left.remove(step)
            step.do()
        else:
            assert start in self._in_text
            self._run(start)

    def take(self, line):
        """The arguments of a command, for the caller to run as a process."""
        self.left.remove(next(step for step in self.left if step.text == line))
        return self._arguments(line)

    def _steps(self, block):
        if block.file:
            return [Step(block.file, partial(Path(block.file).write_text, block.text, "utf-8"))]
        if block.language == "python":
            statements = [ast.get_source_segment(block.text, node) for node in ast.parse(block.text).body]
            return [Step(text, partial(exec, text, self.names)) for text in statements]
        return [Step(line, partial(self._run, line)) for line in shell_lines(block) if line not in NOT_RUN]

    def _arguments(self, line):
        program, *words = (self.instead.get(word, word) for word in shlex.split(line))
        assert program == "confide", f"`{line}` cannot be run here: list it in NOT_RUN, with the reason"
        return [
            str(each) for word in words for each in (sorted(Path().glob(word)) if "*" in word else [word])
        ]

    def _run(self, line):
        assert main(self._arguments(line)) == 0, line
