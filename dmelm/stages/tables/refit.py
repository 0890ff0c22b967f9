"""A table's model solved again on other rows in memory, with all its tuned settings as they are."""

from dataclasses import replace

from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.tables.additive.fit import refit as refit_additive
from dmelm.kernels.tables.experts import AxisResiduals
from dmelm.model.prediction import Predictor
from dmelm.model.tables import TableModel
from dmelm.stages.prediction.refit import refit_experts
from dmelm.stages.tables.evidence import table_bounds
from dmelm.stages.tables.fit import TableFit


def refit(fit: TableFit, examples: Examples, network: Predictor | None) -> TableModel:
    """Return the model that has seen only `examples`. `network` is its HFSR member, refitted."""
    model, layer = fit.model, refit_additive(fit.first_layer, examples)
    has_trend = model.bounds.trend is not None
    bounds = table_bounds(layer.model, model.variables, Extent.of(examples.rows), has_trend)
    bounds = replace(bounds, scores=model.bounds.scores)
    if (second := model.experts) is not None:
        left = AxisResiduals((layer,), second.axes, model.variables, bounds.scores)(examples)
        partition, weights = second.experts.partition, left.weights / left.weights.mean()
        points = left.rows @ partition.axes
        experts = refit_experts(partition, points, left.targets, weights, fit.expert_ridge)
        second = replace(second, experts=experts)
    return replace(model, additive=layer.model, experts=second, network=network, bounds=bounds)
