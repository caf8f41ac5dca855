"""The ways of training one model at many sites."""

from confide.errors import ConfideError
from confide.methods.federating.avgdiff import AVGDIFF
from confide.methods.federating.fedadam import FEDADAM
from confide.methods.federating.fedasync import FEDASYNC
from confide.methods.federating.fedavg import FEDAVG
from confide.methods.federating.fedavgm import FEDAVGM
from confide.methods.federating.fedma import FEDMA
from confide.methods.federating.fedprox import FEDPROX
from confide.methods.federating.fedsgd import FEDSGD
from confide.methods.federating.incremental import CIIL, IIL
from confide.methods.federating.robust import MEDIAN, TRIMMED_MEAN
from confide.methods.method import Method
from confide.plugins import installed
from confide.study import Study

METHODS: dict[str, Method] = {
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
    method = installed(name, METHODS, group="confide.methods", key="training.method")
    for key, value in study.training:
        takers = [other for other in METHODS if key in METHODS[other].keys]
        if takers and value is not None and key not in method.keys:
            raise ConfideError(
                f"training.{key}: {name} does not use it. Remove the key, or choose a method that does: "
                f"{', '.join(takers)}."
            )
    return method
