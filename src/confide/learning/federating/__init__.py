"""The ways of training one model at many sites."""

from typing import TYPE_CHECKING

from confide.errors import ConfideError
from confide.registry import Registry
from confide.study import Study

if TYPE_CHECKING:
    from confide.learning.federating.method import Method

METHODS: "Registry[Method]" = Registry(
    "training.method",
    "confide.methods",
    {
        "avgdiff": "confide.learning.federating.avgdiff:AVGDIFF",
        "ciil": "confide.learning.federating.incremental:CIIL",
        "fedadam": "confide.learning.federating.fedadam:FEDADAM",
        "fedasync": "confide.learning.federating.fedasync:FEDASYNC",
        "fedavg": "confide.learning.federating.fedavg:FEDAVG",
        "fedavgm": "confide.learning.federating.fedavgm:FEDAVGM",
        "fedma": "confide.learning.federating.fedma:FEDMA",
        "fedprox": "confide.learning.federating.fedprox:FEDPROX",
        "fedsgd": "confide.learning.federating.fedsgd:FEDSGD",
        "iil": "confide.learning.federating.incremental:IIL",
        "median": "confide.learning.federating.robust:MEDIAN",
        "trimmed_mean": "confide.learning.federating.robust:TRIMMED_MEAN",
    },
)


def method_of(study: Study) -> "Method":
    """The study's method, or ConfideError if the study has a key that only others take."""
    name = study.training.method
    method = METHODS.load(name)
    for key in study.training.model_dump(exclude_defaults=True, exclude={"method", *method.keys}):
        if takers := [other for other in METHODS if key in METHODS.load(other).keys]:
            raise ConfideError(
                f"training.{key}: {name} does not use it. Remove the key, or choose a method that does: "
                f"{', '.join(takers)}."
            )
    return method
