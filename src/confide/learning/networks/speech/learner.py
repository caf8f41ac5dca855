"""A convolutional network on MFCCs: the settings and checks."""

from itertools import pairwise

from confide.errors import ConfideError
from confide.learning.networks.learner import NetworkLearner, dense_weights
from confide.study import Study
from confide.study.model import Dropout, Widths

CONVOLUTIONS = 3


class MfccCNNLearner(NetworkLearner):
    module = "confide.learning.networks.speech.network:MfccCNN"
    takes_arrays = True
    # The channels of the three convolutions, and then the dense layers' widths.
    hidden: Widths = (32, 64, 128, 64, 32)
    dropout: Dropout = 0.1

    def check(self, study: Study) -> None:
        if [feature.kind for feature in study.array_features.values()] != ["mfcc"]:
            raise ConfideError(
                'model.kind: `mfcc-cnn` reads one recording. Give one feature with kind = "mfcc".'
            )
        if len(self.hidden) <= CONVOLUTIONS or min(self.hidden) < 2:
            raise ConfideError(
                "model.hidden: give `mfcc-cnn` the channels of its three convolutions and then one or more "
                "dense widths, each 2 or more, as in [32, 64, 128, 64, 32]."
            )

    def weights(self, study: Study, inputs: int) -> int:
        kernels = sum(
            (9 * before + 1) * after for before, after in pairwise((1, *self.hidden[:CONVOLUTIONS]))
        )
        dense = dense_weights(*self.hidden[CONVOLUTIONS - 1 :])
        return kernels + dense + (inputs + 1 + self.hidden[-1]) * len(study.heads)
