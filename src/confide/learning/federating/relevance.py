"""Moving weight from the features that noise could explain to those that stand out of it."""

import numpy as np

from confide.learning.federating.start import Start
from confide.study import Study
from confide.values import Vector

# A feature keeps half its weights where their mean square is this many times a Newton step's variance.
_HALF_KEPT = 60
# Past this signal weak features start to tell, and sifting would cost more than it saves.
_FADING_SIGNAL = 7


class Relevance:
    """Each weight on the linear path carries the same noise, whether or not its feature says anything.

    A feature's levels are judged together. Vectors, principal components, inherited weights and models of
    arrays are left alone.
    """

    def __init__(self, study: Study, start: Start) -> None:
        plain = not (study.preprocessing.pca or study.array_shapes or start.weights[start.linear].any())
        self._sizes = [
            size
            for feature in (study.features.values() if plain else ())
            # A number's second column says whether it is missing.
            for size in ([len(feature.levels)] if feature.levels else [1, 1])
        ]
        self._places = start.linear[:, : sum(self._sizes)]
        self._doubt = _HALF_KEPT / start.curvature**2 / (1 + (start.signal / _FADING_SIGNAL) ** 4)

    def sift(self, weights: Vector, blur: float) -> Vector:
        """`blur` is the noise in a mean gradient, averaged over all rounds."""
        if not (blur and self._sizes):
            return weights
        own, sizes = weights[self._places], np.array(self._sizes)
        squares = np.add.reduceat(own**2, sizes.cumsum() - sizes, axis=1) / sizes
        kept = own * np.repeat(squares / (squares + self._doubt * blur**2), sizes, axis=1)
        # Each head's weights keep their length, or the model would grow timid.
        before, after = (np.linalg.norm(each, axis=1, keepdims=True) for each in (own, kept))
        sifted = weights.copy()
        sifted[self._places] = kept * before / after.clip(min=1e-300)
        return sifted
