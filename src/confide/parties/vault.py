"""What a site keeps besides its ledger."""

from typing import TYPE_CHECKING, Protocol

from confide.analyses.result import Result
from confide.kernel.patients.records import Records
from confide.kernel.vault import Vault

if TYPE_CHECKING:
    from confide.learning.personal import Personal


class SiteVault(Vault, Protocol):
    def fix_records(self, approval: int, records: Records) -> None: ...

    def drop_records(self, approval: int) -> None: ...

    def keep_result(self, approval: int, result: Result, personal: "Personal | None") -> None: ...
