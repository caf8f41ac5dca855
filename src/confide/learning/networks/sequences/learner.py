"""DeepMood (Cao et al. 2017) for typing, and a two-layer biLSTM for motion: the settings and checks."""

from typing import Literal

from pydantic import Field, StrictInt

from confide.errors import ConfideError
from confide.learning.networks.learner import NetworkLearner, recurrent_weights
from confide.study import Study
from confide.study.model import Dropout, Widths


class DeepMoodLearner(NetworkLearner):
    module = "confide.learning.networks.sequences.network:DeepMood"
    source, takes_arrays = "Cao et al. (2017)", True
    hidden: Widths = (8,)
    dropout: Dropout = 0.0
    fusion: Literal["fc", "factorisation", "multiview"] = "fc"
    factors: StrictInt = Field(default=8, ge=1, le=1024)

    def check(self, study: Study) -> None:
        if not study.array_shapes or any(len(shape) != 2 for shape in study.array_shapes.values()):
            raise ConfideError('model.kind: `deepmood` reads sequences. Add a feature with kind = "keys".')
        if len(self.hidden) > 1:
            raise ConfideError("model.hidden: `deepmood` has one width, for each direction of each view.")

    def weights(self, study: Study, inputs: int) -> int:
        (width,), shapes, heads = self.hidden, study.array_shapes.values(), len(study.heads)
        states = 2 * width * len(shapes)
        further = {
            "fc": self.factors * (1 + heads),
            "factorisation": states,
            "multiview": self.factors * len(shapes),
        }
        for_a_head = inputs + 1 + self.factors * states + further[self.fusion]
        return sum(recurrent_weights(shape[-1], width) for shape in shapes) + for_a_head * heads


class BiLSTMLearner(NetworkLearner):
    module = "confide.learning.networks.sequences.network:BiLSTM"
    source, takes_arrays = "Graves and Schmidhuber (2005)", True
    hidden: Widths = (16, 16)
    dropout: Dropout = 0.2

    def check(self, study: Study) -> None:
        if [len(shape) for shape in study.array_shapes.values()] != [2]:
            raise ConfideError(
                'model.kind: `bilstm` reads one sequence. Give one feature with kind = "motion".'
            )
        if len(self.hidden) != 2:
            raise ConfideError("model.hidden: `bilstm` has two layers. Give two widths, as in [16, 16].")

    def weights(self, study: Study, inputs: int) -> int:
        (first, second), ((_, channels),) = self.hidden, study.array_shapes.values()
        layers = recurrent_weights(channels, first, "lstm") + recurrent_weights(2 * first, second, "lstm")
        return layers + (inputs + 1 + 2 * second) * len(study.heads)
