"""Frozen pretrained networks that turn a group of windows into one vector."""

import math
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy.signal.windows import hann
from torch import Tensor, nn

from confide.data.pretrained.resnet import FrozenBatchNorm, ResNet18
from confide.data.pretrained.weights import WEIGHTS_FILE, folder_of, transformer
from confide.data.speech.settings import FRAME, HOP, Encoded
from confide.data.speech.spectra import LogMel
from confide.errors import ConfideError
from confide.extras import needed

_BANDS = 64
# They put the log power of speech, at the one loudness, in about the range of a normalised photograph.
_LOG_CENTRE, _LOG_SPREAD = -8.0, 4.0


def _check_width(feature: Encoded, width: int) -> None:
    if width != feature.width:
        raise ConfideError(
            f"`{feature.encoder}` gives {width} numbers, and the study expects {feature.width}. "
            f"Give its feature `width = {width}`."
        )


class ImageEncoder(nn.Module):
    """A ResNet-18 that sees each window's log mel spectrogram as a grey picture."""

    def __init__(self, feature: Encoded) -> None:
        super().__init__()
        file = folder_of(feature.pretrained()) / WEIGHTS_FILE
        try:
            weights = {name: own for name, own in load_file(file).items() if not name.startswith("fc.")}
            # The same as repeating the picture in every colour.
            weights["conv1.weight"] = first = weights["conv1.weight"].float().sum(1, keepdim=True)
            with torch.random.fork_rng(devices=[]):
                self.trunk = ResNet18(2, 1, len(first), FrozenBatchNorm)
            self.trunk.load_state_dict(weights)
        except (SafetensorError, KeyError, RuntimeError):
            raise ConfideError(
                f"{file}: not a ResNet-18 with timm's names for its layers. Copy it again, or name such a model."
            ) from None
        _check_width(feature, self.trunk.features)
        self.spectrum = LogMel.usual(_BANDS)

    def forward(self, windows: Tensor) -> Tensor:
        pictures = (self.spectrum(windows)[:, None] - _LOG_CENTRE) / _LOG_SPREAD
        return self.trunk.forward(pictures).mean(0)


class WhisperEncoder(nn.Module):
    """The mean of Whisper's last states. A window under its 30 s takes only the first positions."""

    def __init__(self, feature: Encoded) -> None:
        super().__init__()
        model, steps = (
            transformer(feature.pretrained(), attn_implementation="sdpa"),
            feature.samples // HOP // 2,
        )
        if model.config.model_type != "whisper" or model.config.max_source_positions < steps:
            raise ConfideError(
                f"`{feature.encoder}` is not a Whisper model. Name one, as in openai/whisper-base."
            )
        _check_width(feature, model.config.d_model)
        self.encoder: Any = model.encoder
        self.encoder.config.max_source_positions = steps
        self.encoder.embed_positions = nn.Embedding.from_pretrained(
            self.encoder.embed_positions.weight[:steps]
        )
        extractor = needed("transformers", "speech", f"`{feature.encoder}`").WhisperFeatureExtractor
        self.spectrum = LogMel(extractor(model.config.num_mel_bins).mel_filters.T, hann(FRAME, sym=False))

    def forward(self, windows: Tensor) -> Tensor:
        centred = nn.functional.pad(windows[:, None], (FRAME // 2, FRAME // 2), "reflect")[:, 0]
        logs = self.spectrum(centred)[..., :-1] / math.log(10)
        scaled = (logs.maximum(logs.amax((1, 2), keepdim=True) - 8) + 4) / 4
        states: Tensor = self.encoder(scaled).last_hidden_state
        return states.mean((0, 1))
