"""A table's model solved again on other rows in memory, with all its tuned settings as they are."""

from dataclasses import replace

from dmelm.kernels.examples import Examples
from dmelm.model.prediction import Predictor
from dmelm.model.tables import TableModel
from dmelm.stages.tables.fit import TableFit


def refit(fit: TableFit, examples: Examples, network: Predictor | None) -> TableModel:
    """Return the model that has seen only `examples`. `network` is its HFSR member, refitted."""
    assert network is not None
    return replace(fit.model, network=network)
