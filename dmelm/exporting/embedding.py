"""An embedding whose map is an ensemble of extreme learning machines."""

from dmelm.exporting import functions as f
from dmelm.exporting.graph import Tensor
from dmelm.exporting.networks import hidden, read_out, weighted_sum
from dmelm.kernels.balance import Balance
from dmelm.kernels.projection import Projection
from dmelm.model.embedding import Embedder, Ensemble


def coordinates(embedder: Embedder, rows: Tensor) -> Tensor:
    assert isinstance(embedder.map, Ensemble)
    points = _projected(embedder.projection, rows)
    by_member = [
        read_out(network.readout, hidden(network.units, points))
        for network in embedder.map.networks
    ]
    return weighted_sum(list(embedder.map.weights), by_member) - embedder.origin


def _projected(projection: Projection, rows: Tensor) -> Tensor:
    if projection.balance is not None:
        rows = _balanced(projection.balance, rows)
    if projection.unit_rows:
        rows = f.unit_length(rows)
    rows = rows - projection.mean
    if projection.scale is not None:
        rows = rows / projection.scale
    if projection.columns is not None:
        rows = rows.take(projection.columns)
    return rows if projection.axes is None else rows @ projection.axes


def _balanced(balance: Balance, rows: Tensor) -> Tensor:
    values = (rows - balance.centres) / balance.spreads
    if len(balance.squeezed):
        squeezed = balance.knee * f.arcsinh(values.take(balance.squeezed) / balance.knee)
        values = f.with_columns(values, len(balance.centres), balance.squeezed, squeezed)
    return values * balance.weights
