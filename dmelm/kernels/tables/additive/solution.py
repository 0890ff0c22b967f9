"""One output's terms and heights, with all that is needed to go on fitting them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.covariances import DiagonalPrior, Prior
from dmelm.kernels.tables.additive.newton import TermPreconditioner
from dmelm.kernels.tables.additive.priors import prior_of
from dmelm.kernels.tables.additive.units import Term, unit_spans
from dmelm.kernels.tables.losses import Logistic, Loss, Softmax, Squared

# The scores' variance before any fit, on the scale of logits and of logarithms.
LOGIT_SCALE, LOG_SCALE = 4.0, 1.0
# The intercept's prior variance, as a multiple of the scores' variance.
INTERCEPT_VARIANCE = 100.0
# Residuals are cut off at this many times the size that all but a few rows stay within. For
# normal noise that is 9 deviations.
FREAK_FACTOR, FREAK_SHARE, MIN_FREAKS = 3.0, 0.003, 2


@dataclass(frozen=True)
class AdditiveSolution:
    """The state of one output's fit. Its scores are ``offset + H @ heights``.

    Attributes
    ----------
    heights, duals, uncertainties : (n_units + 1, n_scores)
        The heights, the prior's precision times them, and their posterior variances. The constant
        unit is the last.
    prior_shares, shares : (n_units + 1,)
        The units' mean values in the rows that the priors were made for, and in those fitted.
    variances
        The variance of each component of each term's prior. The intercept's is the last.
    freedoms, overlaps : (n_terms + 1,)
        Each term's degrees of freedom, and their share of those that it would have alone.
    dispersion, scale
        The divisor of the log likelihood, and the scores' variance before any fit.
    limit
        The size at which residuals are cut off, or None to leave them whole.
    """

    loss: Loss
    terms: tuple[Term, ...]
    offset: Array
    heights: Array
    duals: Array
    uncertainties: Array
    prior_shares: Array
    shares: Array
    variances: Array
    freedoms: Array
    overlaps: Array
    dispersion: float
    scale: float
    limit: float | None

    def priors(self) -> list[Prior]:
        """Return the prior of each term, and then the intercept's."""
        spans = zip(self.terms, unit_spans(self.terms), strict=True)
        priors = [prior_of(term, self.prior_shares[span]) for term, span in spans]
        return [*priors, DiagonalPrior("intercept", np.ones(1))]

    def derivatives(self, scores: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Return the log likelihood's gradient in each row's scores, and its curvature."""
        gradient, curvature = self.loss.derivatives(scores, targets)
        precisions = weights[:, None] / self.dispersion
        if self.limit is not None:
            # Huber's weights.
            precisions = precisions / np.maximum(np.abs(gradient) / self.limit, 1)
        return precisions * gradient, precisions * curvature

    def moved(self, step: Array, dual_step: Array, length: float) -> "AdditiveSolution":
        """Return the solution after `length` times a step in its heights."""
        heights, duals = self.heights + length * step, self.duals + length * dual_step
        return replace(self, heights=heights, duals=duals)

    def with_terms(
        self, terms: list[Term], priors: list[Prior], shares: Array, starts: Array
    ) -> "AdditiveSolution":
        """Return the solution with further terms at a height of 0, and variances of `starts`."""
        zeros = np.zeros((len(shares), self.loss.n_scores))
        added = {
            "heights": zeros,
            "duals": zeros,
            "uncertainties": zeros,
            "prior_shares": shares,
            "shares": shares,
            "variances": np.repeat(starts, np.array([len(prior.kinds) for prior in priors], int)),
            "freedoms": np.zeros(len(terms)),
            "overlaps": np.ones(len(terms)),
        }
        extended: dict[str, Any] = {
            name: np.concatenate([getattr(self, name)[:-1], new, getattr(self, name)[-1:]])
            for name, new in added.items()
        }
        return replace(self, terms=(*self.terms, *terms), **extended)

    def with_uncertainties(
        self, precondition: TermPreconditioner, shares: Array
    ) -> "AdditiveSolution":
        """Return the solution with the `shares` of the rows fitted, and with its uncertainties."""
        sizes = [*(term.size for term in self.terms), 1]
        uncertainties = precondition.variances * np.repeat(self.overlaps, sizes)[:, None]
        freedoms = self.overlaps * precondition.freedoms()
        return replace(self, shares=shares, uncertainties=uncertainties, freedoms=freedoms)


def constant_solution(
    loss: Loss, targets: Array, weights: Array, is_robust: bool
) -> AdditiveSolution:
    """Return the fit of a constant. With `is_robust`, it and later fits cut off freak residuals."""
    shares, n_rows = weights / weights.sum(), len(targets)
    # Weights are relative. Unequal ones count as Kish's effective number of rows.
    typical_weight = float(weights @ shares)
    if isinstance(loss, Logistic | Softmax):
        mean = (n_rows * shares @ targets + 0.5) / (n_rows + loss.n_targets / 2)
        offset, scale, dispersion = loss.link(mean[None])[0], LOGIT_SCALE, typical_weight
    else:
        if is_robust:
            median = np.median(targets)
            reach = freak_limit(targets[:, 0] - median)
            targets = np.clip(targets, median - reach, median + reach)
        offset = shares @ targets if isinstance(loss, Squared) else loss.link(shares @ targets)
        gradient, curvature = loss.derivatives(np.tile(offset, (n_rows, 1)), targets)
        dispersion = dispersion_of(gradient, curvature, weights) or typical_weight
        scale = dispersion / typical_weight if isinstance(loss, Squared) else LOG_SCALE
    zeros, ones = np.zeros((1, loss.n_scores)), np.ones(1)
    return AdditiveSolution(
        loss,
        terms=(),
        offset=offset,
        heights=zeros,
        duals=zeros,
        uncertainties=zeros,
        prior_shares=ones,
        shares=ones,
        variances=INTERCEPT_VARIANCE * scale * ones,
        freedoms=ones,
        overlaps=ones,
        dispersion=dispersion,
        scale=scale,
        limit=np.inf if is_robust else None,
    )


def dispersion_of(gradient: Array, curvature: Array, weights: Array) -> float:
    """Return the gradient's variance over its curvature, which suits any kind of weights."""
    return float(np.sum((weights * gradient[:, 0]) ** 2) / (weights @ curvature[:, 0]))


def freak_limit(residuals: Array) -> float:
    """Return the size beyond which one of these residuals is a freak."""
    sizes = np.abs(residuals)
    place = max(len(sizes) - 1 - max(int(FREAK_SHARE * len(sizes)), MIN_FREAKS), len(sizes) // 2)
    return float(FREAK_FACTOR * np.partition(sizes, place)[place]) or np.inf
