"""The members of a table's model as one prediction, weighed on held-out rows."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from dmelm.kernels.arrays import Array, effective_count
from dmelm.kernels.prediction.calibration import MAX_SCORES, Link
from dmelm.kernels.tables.experts import deviations
from dmelm.kernels.tables.losses import LogLink, Loss, Squared

MEMBER_NAMES = ("additive", "experts", "network")
# The weights without evidence. Each counts as about one held-out row.
PRIOR_WEIGHTS = np.array([0.2, 0.5, 0.3])
# A member with a smaller share is not worth storing and applying.
MIN_SHARE = 0.02
# A target that is never negative keeps at least this share of the additive layer's mean.
LEAST_MEAN_SHARE = 0.01
# No one member may rule a class out.
LEAST_LOG = -25.0
# A class gets a bias only if its count is over this many deviations from the one that is expected.
CHANCE_DEVIATIONS = 2.0
# A bias changes the best weights, and those the bias. Two rounds of each come near the optimum.
BIAS_ROUNDS = 2
_TIGHT = {"ftol": 1e-13, "gtol": 1e-8}


@dataclass(frozen=True)
class Members:
    """The additive layer's means, the experts' corrections to them, and the network's means."""

    additive: Array
    corrections: Array | None = None
    network: Array | None = None

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "Members":
        parts = (getattr(self, field.name) for field in fields(self))
        return Members(self.additive[index], *(p if p is None else p[index] for p in [*parts][1:]))

    @property
    def present(self) -> Array:
        """Whether there is each of `MEMBER_NAMES`."""
        return np.array([True, self.corrections is not None, self.network is not None])


@dataclass(frozen=True)
class MemberBlend:
    """One output's `weights` for `MEMBER_NAMES`.

    Values are a weighted mean. For classes the logarithms of the probabilities are weighted, and
    the experts' come from `link`, given the additive layer's plus `stretch` times the corrections.
    Any `biases` are added to those logarithms.
    """

    weights: Array
    stretch: float = 1.0
    link: Link | None = None
    biases: Array | None = None

    @property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.weights.sum())

    def means(self, loss: Loss, members: Members) -> Array:
        """Return the output's mean, or its classes' probabilities."""
        if not isinstance(loss, Squared | LogLink):
            return np.asarray(softmax(self._class_scores(members), axis=1))
        means = members.additive.copy()
        if members.corrections is not None:
            means += self.weights[1] * members.corrections
        if members.network is not None:
            means += self.weights[2] * (members.network - members.additive)
        if isinstance(loss, Squared) and loss.floor is None:
            return means
        return np.asarray(np.maximum(means, LEAST_MEAN_SHARE * members.additive))

    def _class_scores(self, members: Members) -> Array:
        scores = self.weights[0] * _logs(members.additive)
        if members.corrections is not None and self.link is not None:
            corrected = members.additive + self.stretch * members.corrections
            scores += self.weights[1] * self.link.log_probabilities(corrected)
        if members.network is not None:
            scores += self.weights[2] * _logs(members.network)
        return np.asarray(scores if self.biases is None else scores + self.biases)


ADDITIVE_ALONE = MemberBlend(np.array([1.0, 0.0, 0.0]))


def fit_blend(
    loss: Loss, members: Members, targets: Array, weights: Array, by_time: bool
) -> MemberBlend:
    """Return the blend of least loss on held-out rows, near the prior where those are few."""
    if not members.present[1:].any():
        return ADDITIVE_ALONE
    weights = weights / weights.sum()
    if isinstance(loss, Squared | LogLink):
        return _value_blend(loss, members, targets, weights)
    kept = slice(None, None, max(targets.size // MAX_SCORES, 1))
    return _class_blend(members[kept], targets[kept], weights[kept] / weights[kept].sum(), by_time)


def _value_blend(loss: Loss, members: Members, targets: Array, weights: Array) -> MemberBlend:
    """Return the likeliest weights under Gaussian Pearson residuals and a Dirichlet prior."""
    present, first = members.present, members.additive
    second = None if members.corrections is None else first + members.corrections
    means = np.hstack([part for part in (first, second, members.network) if part is not None])
    residuals = (targets - means) / deviations([loss], first) * np.sqrt(weights)[:, None]
    products, prior = residuals.T @ residuals, PRIOR_WEIGHTS[present]
    products = products / (products.trace() or 1.0) + 1e-12 * np.eye(len(prior))
    # Rows of heavy weight or with large errors count as fewer than they are.
    sizes = np.min(residuals**2, axis=1) + 1e-300
    n_rows = min(3 * effective_count(sizes), len(sizes))

    def objective(logs: Array) -> tuple[float, Array]:
        shares = softmax(logs)
        error = shares @ products @ shares
        by_share = shares * (products @ shares) / error - prior / n_rows
        value = np.log(error) / 2 - prior @ log_softmax(logs) / n_rows
        return float(value), by_share - shares * by_share.sum()

    found = np.zeros(len(present))
    found[present] = softmax(
        minimize(objective, np.log(prior), jac=True, method="L-BFGS-B", options=_TIGHT).x
    )
    return MemberBlend(found)


def _class_blend(members: Members, targets: Array, weights: Array, by_time: bool) -> MemberBlend:
    prior = PRIOR_WEIGHTS * members.present / (PRIOR_WEIGHTS @ members.present)
    start = np.r_[prior, 1.0, np.log(Link.sharpness), Link.floor]
    precisions, n_rows = np.array([4, 4, 4, 4, 1, 16]), effective_count(weights)

    def blend_at(point: Array) -> MemberBlend:
        link = Link(float(np.exp(point[4])), float(point[5]))
        return MemberBlend(point[:3] * members.present, float(point[3]), link)

    def objective(point: Array, biases: Array) -> float:
        logs = log_softmax(blend_at(point)._class_scores(members) + biases, axis=1)
        misfit = -weights @ np.sum(targets * logs, axis=1)
        return float(misfit + precisions @ (point - start) ** 2 / (2 * n_rows))

    def best_point(first: Array, biases: Array) -> Array:
        # The additive layer keeps a little weight, so that the weights never all vanish.
        bounds = [(1e-3, 8), (0, 8), (0, 8), (0, 3), (0, 6), (-1, 1)]
        return np.asarray(minimize(objective, first, (biases,), bounds=bounds, options=_TIGHT).x)

    biases = np.zeros(targets.shape[1])
    if by_time:
        # Otherwise a last period in which a class happens to be rare would sharpen every member.
        # That period's shares need not last, so these offsets are not kept.
        expected = weights @ softmax(blend_at(start)._class_scores(members), axis=1)
        offsets = np.log((weights @ targets + 1 / n_rows) / (expected + 1 / n_rows))
        point = best_point(start, offsets)
    else:
        point = best_point(start, biases)
        for _ in range(BIAS_ROUNDS):
            biases = _biases(blend_at(point)._class_scores(members), biases, targets, weights)
            if not biases.any():
                break
            point = best_point(point, biases)
    blend = replace(blend_at(point), biases=biases.round(3) if biases.any() else None)
    # The rounding keeps the search's tolerance out of the predictions.
    assert blend.link is not None
    link = Link(round(blend.link.sharpness, 1), round(blend.link.floor, 3))
    return replace(
        blend, weights=blend.weights.round(3), stretch=round(blend.stretch, 3), link=link
    )


def _biases(scores: Array, last: Array, targets: Array, weights: Array) -> Array:
    """Return each class's bias after a Newton step from the `last`, shrunk by its uncertainty."""
    p = softmax(scores + last, axis=1)
    spreads = p * (1 - p)
    # One row's weight keeps the step short for a class that is hardly ever in doubt.
    curvatures = weights @ spreads + weights @ weights
    # Raising one class lowers the others, and their own steps would do that again.
    own_share = 1 - 1 / targets.shape[1]
    biases = last + own_share * (weights @ (targets - p)) / curvatures
    variances = own_share**2 * (weights**2 @ spreads + (weights @ weights) ** 2) / curvatures**2
    chance_shares = CHANCE_DEVIATIONS**2 * variances / np.maximum(biases**2, 1e-300)
    return np.asarray(biases * np.maximum(1 - chance_shares, 0))


def _logs(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(probabilities, np.exp(LEAST_LOG))))
