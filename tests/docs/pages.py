"""The pages, and the blocks of code in them."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


class Block(NamedTuple):
    language: str
    text: str
    # The name in "Save this as `NAME`:", where the paragraph before ends so.
    file: str | None


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(PAGES[page].read_text("utf-8"))


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def spans(page):
    return [span.content for span in inline(page, "code_inline")]


def blocks(page):
    before = ""
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            saved = re.search(r"Save\sthis\sas\s`([^`]+)`:$", before)
            yield Block(token.info, token.content, saved and saved[1])
        before = token.content or before


def shell_lines(block):
    """What a reader types, without the prompt or a comment; of a systemd unit, the command that it starts."""
    start = {"sh": "", "console": r"\$ ", "ini": "ExecStart=/opt/confide/bin/"}.get(block.language)
    return [] if start is None else re.findall(rf"^{start}(\S.*?)(?: +# .*)?$", block.text, re.MULTILINE)
