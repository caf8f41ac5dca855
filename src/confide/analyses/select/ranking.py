"""Ranking codes by models that the sites fit. No patient's part in those is bounded, so the study must be exact."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from confide.analyses.select.boosting import LEAF_ROWS, boosted
from confide.analyses.select.code_sums import candidates, codes_of
from confide.data.encoding import Encoding
from confide.kernel.mechanisms import triangle
from confide.kernel.patients.parts import Part
from confide.kernel.query import ExactQuery
from confide.learning.metrics.ranking import auc
from confide.study import Study
from confide.values import Floats, Vector

MAX_SHORTLIST = 1500
_HELD_OUT_EVERY = 4


class _OnShortlist(ExactQuery):
    among: Floats

    def check(self, study: Study) -> None:
        super().check(study)
        listed = self.among.ndim == 1 and len(self.among) <= MAX_SHORTLIST
        if not listed or not ((self.among >= 0) & (self.among < candidates(study))).all():
            raise ValueError("not a list of candidates")


def _split(part: Part) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The rows to fit and those held out. Patients are numbered in the order of a hash."""
    known, held = ~np.isnan(part.targets[:, 0]), part.patient % _HELD_OUT_EVERY == 0
    return known & ~held, known & held


def _with_codes(part: Part, among: NDArray[Any], plain: Vector) -> Any:
    return sparse.hstack([codes_of(part)[:, among.astype(np.intp)], sparse.csr_matrix(plain)], format="csr")


class Importance(ExactQuery):
    """Each candidate's ±√(gain × rows), and 1 for each that this site has at all.

    The root of a gain is much like a z-score. With the sign of the code's association, chance finds at different
    sites cancel in the sum, and real ones add up. `hold_out` spares the rows that `Trial` scores.
    """

    releases = "each candidate code's importance in LightGBM, and whether any patient has it"
    hold_out: bool

    def size(self, study: Study) -> int:
        return 2 * candidates(study)

    def exact_total(self, part: Part) -> Vector:
        fitted, held = _split(part)
        rows, codes = fitted | (held & (not self.hold_out)), codes_of(part)
        owners = sparse.eye(part.patients, format="csr")[part.patient[rows]]
        patients = (owners.T @ codes[rows]).getnnz(axis=0)
        common = (codes[rows].getnnz(axis=0) >= LEAF_ROWS) & (patients >= part.study.privacy.min_group)
        among, gains = np.flatnonzero(common), np.zeros(codes.shape[1])
        labels = part.targets[rows, 0]
        if booster := boosted(_with_codes(part, among, part.features)[rows], labels):
            gains[among] = np.sqrt(booster.feature_importance("gain")[: len(among)] * len(labels))
            gains *= np.sign(codes[rows].T @ (labels - labels.mean()))
        return np.concatenate([gains, codes.getnnz(axis=0) > 0])


class Trial(_OnShortlist):
    """The held-out AUC of a model on the candidates `among`, times the rarer class's patients; and those."""

    releases = "the AUC of LightGBM on the best codes"

    def size(self, study: Study) -> int:
        return 2

    def exact_total(self, part: Part) -> Vector:
        fitted, held = _split(part)
        events = part.targets[held, 0]
        weight = min(part.share[held] @ events, part.share[held] @ (1 - events))
        inputs = _with_codes(part, np.unique(self.among), part.features)
        booster = boosted(inputs[fitted], part.targets[fitted, 0])
        if not booster or not weight:
            return np.zeros(2)
        return np.array([weight * (auc(events, booster.predict(inputs[held], num_threads=1)) or 0), weight])


class JointFit(_OnShortlist):
    """The score and the information of a logistic regression on the codes `among`, the plain features and 1."""

    releases = "a logistic regression's sums of residuals and of products, for the best codes"
    coefficients: Floats

    def check(self, study: Study) -> None:
        super().check(study)
        if self.coefficients.shape != (len(self.among) + Encoding(study).width + 1,):
            raise ValueError("the coefficients do not fit the codes")

    def size(self, study: Study) -> int:
        return len(self.coefficients) * (len(self.coefficients) + 3) // 2

    def exact_total(self, part: Part) -> Vector:
        known = ~np.isnan(part.targets[:, 0])
        plain = np.nan_to_num(Encoding(part.study).encode(part.features))
        inputs = _with_codes(part, self.among, np.column_stack([plain, np.ones(len(known))]))[known]
        risk = expit(inputs @ self.coefficients)
        information = inputs.T @ inputs.multiply((risk * (1 - risk))[:, None])
        return np.concatenate([inputs.T @ (part.targets[known, 0] - risk), triangle(information.toarray())])
