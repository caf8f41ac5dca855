"""The terms of randomised response on a yes-or-no outcome, which has a third value: missing."""

import math

NO, YES, MISSING = 0, 1, 2


def false_chance(epsilon: float) -> float:
    """The chance of each of the two false reports. The true one is e^ε times as likely."""
    return 1 / (2 + math.exp(epsilon))
