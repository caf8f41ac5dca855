"""Windows of sound as mel spectrograms and MFCCs, in operations that also export to ONNX."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import dct
from torch import Tensor, nn

from confide.data.speech.settings import COEFFICIENTS, FRAME, HOP, RATE

_POINTS, _MFCC_FILTERS, _PRE_EMPHASIS = 512, 26, 0.97
_FLOOR = 1e-10


def mel_filters(count: int) -> NDArray[np.float64]:
    """Triangles from 0 Hz to half the rate, even on HTK's mel scale, with their corners on whole bins."""
    hertz = 700 * np.expm1(np.linspace(0, np.log1p(RATE / 2 / 700), count + 2))
    corners, bins = np.floor((_POINTS + 1) * hertz / RATE)[:, None], np.arange(_POINTS // 2 + 1)
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = 1 - (peak - bins) / (peak - low).clip(1), 1 - (bins - peak) / (high - peak).clip(1)
    return np.asarray(np.minimum(rising, falling).clip(0))


class LogMel(nn.Module):
    """(windows, samples) to (windows, filters, frames): the natural log of the power in each filter.

    Each constant is the left side of its product, where an 8-bit export leaves it unrounded.
    """

    fourier: Tensor
    filters: Tensor

    def __init__(self, filters: NDArray[np.float64], taper: NDArray[np.float64]) -> None:
        super().__init__()
        basis = np.fft.rfft(np.diag(taper), 2 * (filters.shape[1] - 1), axis=0)
        self.register_buffer("fourier", torch.tensor(np.vstack([basis.real, basis.imag])).float())
        self.register_buffer("filters", torch.tensor(filters).float())

    @classmethod
    def usual(cls, filters: int) -> "LogMel":
        return cls(mel_filters(filters) / _POINTS, np.hamming(FRAME))

    def forward(self, windows: Tensor) -> Tensor:
        real, imaginary = (self.fourier @ _frames(windows).mT).chunk(2, 1)
        return (self.filters @ (real * real + imaginary * imaginary)).clamp(min=_FLOOR).log()


def _frames(windows: Tensor) -> Tensor:
    """`unfold`, without the table of every index that its export would hold."""
    count, steps = (windows.shape[1] - FRAME) // HOP + 1, -(-FRAME // HOP)
    hops = nn.functional.pad(windows, (0, steps * HOP))[:, : (count + steps) * HOP].unflatten(1, (-1, HOP))
    return torch.cat([hops[:, step : step + count] for step in range(steps)], 2)[..., :FRAME]


class Mfccs(nn.Module):
    """A recording's windows side by side, (coefficients, frames), each coefficient with mean 0 and SD 1."""

    cosines: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.spectrum = LogMel.usual(_MFCC_FILTERS)
        cosines = dct(np.eye(_MFCC_FILTERS), axis=0, norm="ortho")[:COEFFICIENTS]
        self.register_buffer("cosines", torch.tensor(cosines).float())

    def plain(self, windows: Tensor) -> Tensor:
        emphasised = windows - _PRE_EMPHASIS * nn.functional.pad(windows[:, :-1], (1, 0))
        return self.cosines @ self.spectrum.forward(emphasised)

    def forward(self, windows: Tensor) -> Tensor:
        values = self.plain(windows).transpose(0, 1).flatten(1)
        centred = values - values.mean(1, keepdim=True)
        # A steady tone has no spread but its rounding, which must not be magnified.
        return centred / (centred * centred).mean(1, keepdim=True).clamp(min=0.01).sqrt()
