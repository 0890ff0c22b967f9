"""What a table's model says beside its predictions: bounds, intervals, importances and trust."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples, join_examples
from dmelm.kernels.prediction.bounds import MARGIN, REACH, Bounds, Extent, agreed_slopes
from dmelm.kernels.prediction.density import Density, fit_density
from dmelm.kernels.prediction.intervals import Intervals, fit_intervals
from dmelm.kernels.prediction.scaling import fit_scaling
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.additive.joining import FittedLayer
from dmelm.kernels.tables.additive.layer import Additive
from dmelm.kernels.tables.axes import MAX_VARIABLES
from dmelm.kernels.tables.importances import MOST_ROWS, column_importances
from dmelm.kernels.tables.losses import LogLink, Squared
from dmelm.kernels.tables.variables import NUMBER, UNKNOWN, Variable
from dmelm.model.tables import TableModel, Typicality
from dmelm.stages.prediction.evidence import EVIDENCE_ROWS

# With fewer held-out rows, a 95% interval would be infinite or mere luck.
MIN_CALIBRATION_ROWS = 40
# Enough rows to scale the features for trust.
SCALING_ROWS = 1024
# Permuting costs a prediction for each column, so more columns are ranked by their own effects.
MAX_PERMUTED_COLUMNS = 4 * MAX_VARIABLES


def table_bounds(
    additive: Additive, variables: Sequence[Variable], extent: Extent, has_trend: bool
) -> Bounds:
    """Return the ranges of the numbers, and any trends that go on beyond them.

    Only squared error has trends: under a link they would grow exponentially.
    """
    numbers = {at: each.features[0] for at, each in enumerate(variables) if each.kind == NUMBER}
    is_number = np.isin(np.arange(len(extent.low)), list(numbers.values()))

    def of_numbers(margin: float) -> Extent:
        wide = extent.widened(margin)
        return Extent(
            np.where(is_number, wide.low, -np.inf), np.where(is_number, wide.high, np.inf)
        )

    # A trend starts where its curve ends, which may be a little beyond the training rows.
    inputs = of_numbers(0)
    for at, feature in numbers.items():
        points = additive.effect_of(at).points
        inputs.low[feature] = np.nanmin(points, initial=inputs.low[feature])
        inputs.high[feature] = np.nanmax(points, initial=inputs.high[feature])
    trend, is_squared = None, [isinstance(loss, Squared) for loss in additive.losses]
    if has_trend and any(is_squared):
        heights = np.zeros((len(is_number), 3, len(is_squared)))
        for at, feature in numbers.items():
            effect = additive.effect_of(at)
            places = np.linspace(extent.low[feature], extent.high[feature], 3)
            for output, curve in enumerate(effect.heights[effect.is_knot].T):
                heights[feature, :, output] = np.interp(
                    places, effect.points[effect.is_knot], curve
                )
        trend = agreed_slopes(extent, heights) * is_squared
    return Bounds(of_numbers(MARGIN), inputs, inputs + of_numbers(REACH), trend=trend)


def score_limits(additive: Additive, rows: Array) -> Extent | None:
    """Return a ceiling for each score under a log link: the highest that two of the rows reach.

    A row that is extreme in many columns at once gets the product of their effects, although the
    target may have levelled off. The other members can still go higher where rows support it.
    """
    is_log = [isinstance(loss, LogLink) for loss in additive.losses]
    if not any(is_log):
        return None
    second_highest = np.sort(additive.scores(rows), axis=0)[-2:][0]
    return Extent(np.full(len(is_log), -np.inf), np.where(is_log, second_highest, np.inf))


def table_intervals(
    first: FittedLayer, sample: Examples, scores: Array, error_ratios: Array | float
) -> tuple[Intervals, ...]:
    """Return each output's intervals, from `scores` for the sample's held-out rows, if any.

    Where those are few, the other rows join with the first layer's leave-one-out errors.
    """
    is_held = sample.is_validation & sample.has_fold
    scored, scores = sample[is_held], scores[: is_held.sum()]
    residuals = error_ratios * (scored.targets - scores)
    if len(scored) < MIN_CALIBRATION_ROWS:
        kept = sample[_shuffled(np.flatnonzero(~is_held))[: MIN_CALIBRATION_ROWS - len(scored)]]
        means = first.model.means(first.left_out_scores(kept.rows, kept.targets, kept.weights))
        scored, scores = join_examples(scored, kept), np.vstack([scores, means])
        residuals = np.vstack([residuals, kept.targets - means])
    order = _shuffled(np.arange(len(scored)))
    outputs = zip(scores[order].T, residuals[order].T, strict=True)
    return tuple(
        fit_intervals(scored.rows[order], *output, scored.weights[order]) for output in outputs
    )


def described(
    model: TableModel, sample: Examples, sources: Sequence[tuple[str, ...]], may_hold_rows: bool
) -> TableModel:
    """Return the model with its features' means, its importances and its trust."""
    some = sample[_shuffled(np.arange(len(sample)))]
    means = np.average(some.rows, 0, some.weights)
    for variable in model.variables:
        if variable.kind != NUMBER:
            means[list(variable.features)] = UNKNOWN
    typicality = _typicality(some, max(model.n_plain, 1), may_hold_rows)
    importances = _importances(model, some.rows, sources)
    return replace(model, means=means, importances=importances, typicality=typicality)


def _typicality(some: Examples, n_features: int, may_hold_rows: bool) -> Typicality:
    rows = some.rows[:, :n_features]
    scaling = fit_scaling(rows[:SCALING_ROWS], some.weights[:SCALING_ROWS])
    if may_hold_rows:
        return Typicality(scaling, fit_density(rows, scaling))
    # A centre of k-means may be a single row, so distances are taken from the mean alone.
    distances = np.linalg.norm(scaling(rows), axis=1)
    quantiles = np.quantile(distances, np.linspace(0, 1, 101))
    return Typicality(scaling, Density(np.zeros((1, n_features)), quantiles))


def _importances(model: TableModel, rows: Array, sources: Sequence[tuple[str, ...]]) -> Array:
    if not model.variables:
        features = [Variable(str(at), str(at), NUMBER, (at,)) for at in range(rows.shape[1])]
        effects = column_importances(model.scores, rows, features, [(f.column,) for f in features])
        return np.asarray(effects / (effects.sum() or 1.0))
    places = {column: place for place, column in enumerate(model.columns)}
    alone, unsampled = np.zeros((2, len(places)))
    for at, variable in enumerate(model.variables):
        effect = model.additive.effect_of(at)
        variances = effect.shares * np.sum(effect.heights**2, axis=1)
        alone[places[variable.column]] += variances.sum()
        # The permuted rows are too few to show a rare number, however large its effect.
        if variable.kind == NUMBER and model.loss == Squared.name:
            seen = Extent.of(rows[:MOST_ROWS, variable.features[:1]]).widened(REACH)
            is_beyond = seen.excludes(effect.points[:, None])
            unsampled[places[variable.column]] += variances[is_beyond].sum()
    effects = alone
    if len(places) <= MAX_PERMUTED_COLUMNS:
        effects = column_importances(model.scores, rows, model.variables, sources) + unsampled
    return np.asarray(effects / (effects.sum() or 1.0))


def _shuffled(positions: Array) -> Array:
    """Return up to `EVIDENCE_ROWS` of the positions, in random order."""
    return generator(0, "evidence").permutation(positions)[:EVIDENCE_ROWS]
