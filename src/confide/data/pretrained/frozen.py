"""Frozen encodings, cached where only their owner can read them.

Each item goes through its model alone. In a batch, its rounding would depend on other patients' items.
"""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from confide.data.pretrained.weights import folder_of
from confide.errors import ConfideError
from confide.study.pretrained import Pretrained

CACHE_VARIABLE = "CONFIDE_CACHE"
CACHE_FOLDER = "encodings"
_FORMAT = 1
_site_cache: ContextVar[Path | None] = ContextVar("site cache", default=None)
T = TypeVar("T")


@contextmanager
def cached_at(home: Path) -> Iterator[None]:
    """A site keeps its encodings beside its records."""
    before = _site_cache.set(home / CACHE_FOLDER)
    try:
        yield
    finally:
        _site_cache.reset(before)


def encodings(
    weights: Pretrained,
    recipe: str,
    items: Iterable[tuple[bytes, T]],
    load: Callable[[str], Callable[[T], ArrayLike]],
) -> Generator[NDArray[np.float32], None, None]:
    """A flat vector for each pair of content and item. `recipe` names everything else that affects the vector.

    `load` is given the device, and returns what encodes one item. It is called only if the cache lacks one.
    """
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    encoder = cache(lambda: load(device))
    with _opened(weights, f"{recipe} {device}") as kept:
        for content, item in items:
            key = hashlib.sha256(content).digest()
            if not (found := kept.execute("SELECT vector FROM encodings WHERE key = ?", (key,)).fetchone()):
                encode = encoder()
                with torch.inference_mode():
                    found = (np.asarray(encode(item), "<f4").tobytes(),)
                kept.execute("INSERT OR REPLACE INTO encodings VALUES (?, ?)", (key, *found))
            yield np.frombuffer(found[0], "<f4")


@contextmanager
def _opened(weights: Pretrained, recipe: str) -> Iterator[sqlite3.Connection]:
    usual = Path(os.environ.get(CACHE_VARIABLE) or "~/.confide").expanduser() / CACHE_FOLDER
    path = (_site_cache.get() or usual) / f"{_FORMAT}-{_fingerprint(folder_of(weights), recipe)}.sqlite"
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise ConfideError(
            f"{path}: {error.strerror}. Set {CACHE_VARIABLE} to a folder of your own."
        ) from None
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as kept:
            kept.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS encodings (key BLOB PRIMARY KEY, vector BLOB)"
            )
            yield kept
    except sqlite3.Error as error:
        raise ConfideError(f"{path}: {error}. Delete the file; it is only a cache.") from None


def _fingerprint(folder: Path, recipe: str) -> str:
    """A digest of the weights' files, since a name such as `main` may come to mean other weights."""
    digest = hashlib.sha256(recipe.encode())
    for path in sorted(
        [*folder.glob("*.safetensors"), *folder.glob("*.json"), *folder.glob("*/config.json")]
    ):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
