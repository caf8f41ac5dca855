"""A site's ledger, which cannot forget in silence.

`chain` stores the entries, and `history` derives the budget and the withdrawals from them. `receipts` proves how
far the chain once reached, and `reconciling` makes good what a ledger has lost. `upgrading` opens format 1.
"""

from confide.kernel.ledger.history import Approval as Approval
from confide.kernel.ledger.ledger import Ledger as Ledger
