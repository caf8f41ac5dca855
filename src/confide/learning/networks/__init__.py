"""Torch modules, one family a file. A module maps preprocessed rows to one logit a head."""

from confide.learning.networks.base import Model
from confide.learning.networks.bert import Bert
from confide.learning.networks.birnn import BiRNN
from confide.learning.networks.cross import DeepAndCross
from confide.learning.networks.experts import Experts
from confide.learning.networks.forest import Forest, Tree
from confide.learning.networks.sequences import BiLSTM, DeepMood
from confide.learning.networks.speech import MfccCNN
from confide.learning.networks.tabular import MLP, SVM, Logistic
from confide.learning.networks.volumes import VolumeResNet
from confide.learning.networks.words import HyperGraph, TextBiLSTM, TextCNN, TextLSTM
from confide.registry import Registry
from confide.study import Study

MODELS: Registry[type[Model]] = Registry("model.kind", "confide.models", {})
MODELS |= {
    "bert": Bert,
    "bilstm": BiLSTM,
    "birnn": BiRNN,
    "deepmood": DeepMood,
    "dcn": DeepAndCross,
    "experts": Experts,
    "forest": Forest,
    "hypergraph": HyperGraph,
    "logistic": Logistic,
    "mfcc-cnn": MfccCNN,
    "mlp": MLP,
    "resnet3d": VolumeResNet,
    "svm": SVM,
    "text-bilstm": TextBiLSTM,
    "text-cnn": TextCNN,
    "text-lstm": TextLSTM,
    "tree": Tree,
}


def model_class(study: Study) -> type[Model]:
    return MODELS.load(study.model.kind)
