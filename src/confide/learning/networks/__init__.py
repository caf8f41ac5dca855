"""Neural networks, a folder for each family: `learner.py` has its settings and checks, and `network.py` its layers."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from confide.learning.learner import Learner
from confide.study import Study

if TYPE_CHECKING:
    from confide.learning.networks.base import Model


def model_class(study: Study) -> "type[Model]":
    """The torch module of the study's learner."""
    module = Learner.of(study).module
    return cast("type[Model]", resolve_name(module) if isinstance(module, str) else module)
