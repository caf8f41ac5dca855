"""What the gate needs of a site besides its ledger."""

from typing import Protocol

from confide.kernel.patients.records import Records
from confide.kernel.policy import Policy


class Vault(Protocol):
    """On disk at a hospital, in memory in a simulation."""

    def policy(self) -> Policy: ...

    def records(self, approval: int) -> Records: ...

    def keep(self, name: str, content: bytes) -> None:
        """What a study that links records leaves at this site: its part of a model, or predictions."""

    def kept(self, name: str) -> bytes | None: ...
