"""The additive layer of a table's model, and its links."""

from functools import cache

import numpy as np

from dmelm.exporting import functions as f
from dmelm.exporting.graph import Tensor, integers
from dmelm.exporting.networks import bounded
from dmelm.kernels.tables.additive.layer import Additive
from dmelm.kernels.tables.additive.units import NumberUnits, Term, Units, unit_spans
from dmelm.kernels.tables.losses import MAX_LOG, Logistic, LogLink, Loss, Softmax, score_columns
from dmelm.kernels.tables.variables import UNKNOWN
from dmelm.model.tables import TableModel

# The units that each row activates and their values, both of shape (n_rows, n_slots).
Active = tuple[Tensor, Tensor]


def additive_means(model: TableModel, rows: Tensor) -> Tensor:
    """Return `TableModel.scores`, for a model that is its additive layer alone."""
    losses = model.additive.losses
    scores = bounded(model.bounds, _scores(model.additive, rows), rows)
    outputs = zip(losses, score_columns(losses), strict=True)
    return f.side_by_side([_mean(loss, f.columns(scores, span)) for loss, span in outputs])


def _scores(additive: Additive, rows: Tensor) -> Tensor:
    @cache
    def active(units: Units) -> Active:
        if isinstance(units, NumberUnits):
            return _hats(units, rows)
        codes = rows.take(units.features)
        return f.maximum(codes, 0).astype(np.int64), (codes > UNKNOWN).astype(float)

    effects = []
    for term, span in zip(additive.terms, unit_spans(additive.terms), strict=True):
        units, values = active(term.first)
        if term.second:
            units, values = _products(term, (units, values), active(term.second))
        heights = f.rows_of(additive.heights[span], units)
        effects.append((heights * values.with_axis(2)).sum(keepdims=False))
    return sum(effects, rows.graph.constant(additive.baseline - additive.centres.sum(axis=0)))


def _mean(loss: Loss, scores: Tensor) -> Tensor:
    if isinstance(loss, Softmax):
        return f.softmax(scores)
    if isinstance(loss, Logistic):
        return f.softmax(scores * np.array([-0.5, 0.5]))
    if isinstance(loss, LogLink):
        return f.exp(f.clip(scores, -MAX_LOG, MAX_LOG))
    if loss.floor is None:
        return scores
    if loss.floor == 0:
        return f.maximum(scores, 0)
    decayed = loss.floor / (2 - f.minimum(scores, loss.floor) / loss.floor)
    return f.where(scores < loss.floor, decayed, scores)


def _hats(units: NumberUnits, rows: Tensor) -> Active:
    values, knots = rows.take(units.features[:1]), np.array(units.knots)
    below = _count(values >= knots[1:]).apply("Min", integers(len(knots) - 2))
    along = f.clip(values, knots[0], knots[-1]) - f.rows_of(knots, below)
    along, above = along / f.rows_of(np.diff(knots), below), below + integers(1)
    if units.repeats:
        repeats = np.array(units.repeats)
        nearest = _count(values > repeats + units.tolerance).apply(
            "Min", integers(len(repeats) - 1)
        )
        is_other = (values - f.rows_of(repeats, nearest)).apply("Abs") > units.tolerance
        below = f.where(is_other, below, nearest + integers(len(knots)))
        along = f.where(is_other, along, 0)
    if units.has_gap:
        is_gap = rows.take(units.features[1:]) > 0
        below, along = f.where(is_gap, integers(units.size - 1), below), f.where(is_gap, 0, along)
    return f.side_by_side([below, above]), f.side_by_side([1 - along, along])


def _count(conditions: Tensor) -> Tensor:
    return conditions.astype(np.int64).sum()


def _products(term: Term, first: Active, second: Active) -> Active:
    assert term.second is not None
    units = first[0].with_axis(2) * integers(term.second.size) + second[0].with_axis(1)
    values = first[1].with_axis(2) * second[1].with_axis(1)
    units, values = units.reshaped_rows(term.n_slots), values.reshaped_rows(term.n_slots)
    if term.cells is None:
        return units, values
    places = f.looked_up(units, {cell: place for place, cell in enumerate(term.cells.tolist())})
    return places, f.where(places < integers(0), 0, values)
