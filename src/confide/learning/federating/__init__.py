"""The ways of training one model at many sites."""

from confide.errors import ConfideError
from confide.learning.federating.avgdiff import AVGDIFF
from confide.learning.federating.fedadam import FEDADAM
from confide.learning.federating.fedasync import FEDASYNC
from confide.learning.federating.fedavg import FEDAVG
from confide.learning.federating.fedavgm import FEDAVGM
from confide.learning.federating.fedma import FEDMA
from confide.learning.federating.fedprox import FEDPROX
from confide.learning.federating.fedsgd import FEDSGD
from confide.learning.federating.incremental import CIIL, IIL
from confide.learning.federating.method import Method
from confide.learning.federating.robust import MEDIAN, TRIMMED_MEAN
from confide.registry import Registry
from confide.study import Study

METHODS: Registry[Method] = Registry("training.method", "confide.methods", {})
METHODS |= {
    "avgdiff": AVGDIFF,
    "ciil": CIIL,
    "fedadam": FEDADAM,
    "fedasync": FEDASYNC,
    "fedavg": FEDAVG,
    "fedavgm": FEDAVGM,
    "fedma": FEDMA,
    "fedprox": FEDPROX,
    "fedsgd": FEDSGD,
    "iil": IIL,
    "median": MEDIAN,
    "trimmed_mean": TRIMMED_MEAN,
}


def method_of(study: Study) -> Method:
    """The study's method, or ConfideError if the study has a key that only others take."""
    name = study.training.method
    method = METHODS.load(name)
    for key, value in study.training:
        takers = [other for other in METHODS if key in METHODS.load(other).keys]
        if takers and value is not None and key not in method.keys:
            raise ConfideError(
                f"training.{key}: {name} does not use it. Remove the key, or choose a method that does: "
                f"{', '.join(takers)}."
            )
    return method
