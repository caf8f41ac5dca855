"""What a site keeps besides its ledger."""

from typing import Protocol

from confide.analyses.result import Result
from confide.kernel.patients.records import Records
from confide.kernel.policy import Policy
from confide.learning.personal import Personal


class Vault(Protocol):
    """On disk at a hospital, in memory in a simulation."""

    def policy(self) -> Policy: ...

    def fix_records(self, approval: int, records: Records) -> None: ...

    def records(self, approval: int) -> Records: ...

    def drop_records(self, approval: int) -> None: ...

    def keep_result(self, approval: int, result: Result, personal: Personal | None) -> None: ...

    def keep(self, name: str, content: bytes) -> None:
        """What a vertical study leaves at this site: its part of a model, or predictions."""

    def kept(self, name: str) -> bytes | None: ...
