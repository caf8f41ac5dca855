"""A text as words.

A word's number is its hash, and its vector comes from a public file, so no site's data sets the vocabulary.
"""

import hashlib
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from confide.errors import ConfideError

# Scripts without spaces go a character at a time.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_STOPS = ".!?。\n"
_PIECES = rf"{_UNSPACED}|[\w--{_UNSPACED}]+|[{_STOPS}]"
_LONGEST_LINE = 100_000


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def words_of(text: str) -> tuple[list[str], list[int]]:
    """The words, and the sentence of each, counted from 0."""
    words: list[str] = []
    sentences, sentence = [], 0
    for piece in pl.Series([folded(text)]).str.extract_all(_PIECES).to_list()[0]:
        if piece not in _STOPS:
            words.append(piece)
            sentences.append(sentence)
        elif sentences:
            sentence = sentences[-1] + 1
    return words, sentences


@lru_cache(maxsize=2**16)
def number_of(word: str, buckets: int) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest()) % buckets


def vectors_from(path: Path, width: int, wanted: Collection[str]) -> dict[str, NDArray[np.float32]]:
    """The unit vectors of these words. Of a word's spellings, the file's first and so commonest one counts."""
    found: dict[str, NDArray[Any]] = {}
    binary = path.suffix.lower() == ".bin"
    try:
        for spelling, values in _entries(path, width, binary=binary):
            if (word := folded(spelling.decode(errors="replace"))) in wanted and word not in found:
                vector = np.frombuffer(values, "<f4") if binary else np.array(values.split(), np.float32)
                found[word] = np.asarray_chkfinite(vector).reshape(width) / (np.linalg.norm(vector) or 1)
    except (ValueError, OSError):
        raise ConfideError(
            f"{path}: not whole GloVe or word2vec vectors of width {width}. "
            "Copy or unpack it again, or correct `width`."
        ) from None
    return found


def _entries(path: Path, width: int, *, binary: bool) -> Iterator[tuple[bytes, bytes]]:
    with path.open("rb") as file:
        first = file.readline(_LONGEST_LINE).split()
        has_header = len(first) == 2
        if (int(first[1]) if has_header else len(first) - 1) != width:
            raise ValueError
        if not has_header:
            file.seek(0)
        for _ in range(int(first[0]) if binary else 0):
            spelling = b""
            while (letter := file.read(1)) != b" ":
                if not letter or len(spelling := spelling + letter) > _LONGEST_LINE:
                    raise ValueError
            if len(values := file.read(4 * width)) < 4 * width:
                raise ValueError
            yield spelling.lstrip(), values
        while not binary and (line := file.readline(_LONGEST_LINE)):
            spaces = (line := line.rstrip()).count(b" ")
            if line and spaces < width:
                raise ValueError
            # A few of GloVe's entries have spaces in them, and can be no word of ours.
            if spaces == width:
                spelling, _, values = line.partition(b" ")
                yield spelling, values
