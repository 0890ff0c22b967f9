"""The fitted state of `Regressor` and `Classifier`: layers over a table's variables."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.tables.variables import Variable
from dmelm.model.prediction import Predictor


@dataclass(frozen=True)
class TableModel:
    """A table's model. `network` is HFSR on the first `n_plain` features of a row."""

    variables: tuple[Variable, ...]
    n_plain: int
    targets: Values | Labels
    loss: str
    network: Predictor

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the input columns that the model reads, in order."""
        return tuple(dict.fromkeys(variable.column for variable in self.variables))

    @property
    def importances(self) -> Array:
        """The share of each of `columns` in the variation of the predictions."""
        assert self.network.importances is not None
        shares = np.zeros(len(self.columns))
        for variable in self.variables:
            if variable.features[0] < self.n_plain:
                place = self.columns.index(variable.column)
                shares[place] += self.network.importances[variable.features[0]]
        return np.asarray(shares / (shares.sum() or 1.0))

    def scores(self, rows: Array) -> Array:
        """Return the mean of each coded target: a value over its spread, or a probability."""
        plain = rows[:, : self.n_plain]
        if isinstance(self.targets, Values):
            return self.network.scores(plain)
        outputs = range(self.targets.n_outputs)
        return np.hstack([self.network.probabilities(plain, output) for output in outputs])

    def predict(self, rows: Array) -> Array:
        return self.targets.decode(self.scores(rows))

    def probabilities(self, rows: Array, output: int) -> Array:
        assert isinstance(self.targets, Labels)
        return self.targets.split(self.scores(rows))[output]

    def interval(self, rows: Array, level: float) -> Array:
        """Return the predictions' shape with a last axis of the lower and the upper end."""
        return self.network.interval(rows[:, : self.n_plain], level)

    def outside(self, rows: Array) -> Array:
        """Return whether each row has a value well outside its column's range in training."""
        return self.network.outside(rows[:, : self.n_plain])

    def trust(self, rows: Array) -> Array:
        """Return the share of training rows that are more isolated than each, or 0 if `outside`."""
        return self.network.trust(rows[:, : self.n_plain])
