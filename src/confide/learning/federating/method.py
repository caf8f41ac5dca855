"""What a way of training provides."""

from collections.abc import Callable
from dataclasses import dataclass

from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study

TRAINING_SHARE = 0.8


@dataclass(frozen=True)
class Method:
    """A way to train. `phase` is what its rounds release; `check` refuses settings that it cannot use.

    `keys` are those of `[training]` that it takes beyond the ones that are common to methods.
    `label` names it in the report, after "trained by".
    """

    phase: Callable[[Study], Phase]
    train: Callable[[Plan, Start, Rounds], Steps[None]]
    check: Callable[[Study], None]
    keys: tuple[str, ...] = ()
    label: str = ""
