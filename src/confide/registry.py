"""Finding an extension by the name that a study gives it: one of ours, or one that this party installed itself."""

import sys
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Generic, TypeVar, cast

from confide.errors import ConfideError, nearest

T = TypeVar("T")


@cache
def _installed(group: str, *path: str) -> EntryPoints:
    """Looking reads every installed package's metadata, so it is done once for each import `path`."""
    return entry_points(group=group)


class Registry(dict[str, str | T], Generic[T]):
    """A plain table from a name to `"module:attribute"`, which is imported only when a study names it.

    Args:
        key: The name's place in a study, for messages.
        group: The entry point group in which other packages list theirs.
        ours: The table itself.
    """

    def __init__(self, key: str, group: str, ours: dict[str, str]) -> None:
        super().__init__(ours)
        self._key, self._group = key, group

    def names(self) -> list[str]:
        """Ours, and then those of other packages."""
        return [*self, *sorted(_installed(self._group, *sys.path).names - self.keys())]

    def find(self, name: str) -> T | None:
        if name not in self:
            theirs = _installed(self._group, *sys.path)
            return cast(T, theirs[name].load()) if name in theirs.names else None
        if isinstance(listed := self[name], str):
            self[name] = EntryPoint(name, listed, self._group).load()
        return cast(T, self[name])

    def load(self, name: str) -> T:
        """Like `find`, but a name that is not installed raises ConfideError."""
        if (found := self.find(name)) is None:
            raise ConfideError(f"{self._key}: `{name}` is not installed. {nearest(name, self.names())}")
        return found
