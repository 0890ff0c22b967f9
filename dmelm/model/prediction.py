"""A fitted regressor or classifier: one network or a weighted ensemble, and any local experts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.ensembles import weighted_mean
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import hidden
from dmelm.kernels.prediction.bounds import Bounds
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.density import Density
from dmelm.kernels.prediction.experts import Experts
from dmelm.kernels.prediction.intervals import Intervals
from dmelm.kernels.prediction.stack import Design
from dmelm.kernels.prediction.targets import Labels, Values, shaped
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import AnyStatistics


@dataclass(frozen=True)
class Machine:
    """A tuned stack, its readout, and the ridge that the readout was solved with."""

    design: Design
    readout: Readout
    alpha: float

    def scores(self, rows: Array, dtype: str) -> Array:
        return self.readout.predict(self.design.stack, rows, dtype)


@dataclass(frozen=True)
class Stream:
    """The state of `partial_fit`: the rows' statistics, their count, and a few held-out rows."""

    total: AnyStatistics
    n_rows: int
    validation: Examples


@dataclass(frozen=True)
class Predictor:
    """A fitted predictor. `weights` covers every member, and `machines` only those in use.

    `noise` is the out-of-sample RMS error of each coded target. A model from `partial_fit` has a
    `stream`, and no `bounds`, since later rows may lie anywhere. Until it is calibrated, a
    predictor has no `intervals`, `importances` or `density`.
    """

    machines: tuple[Machine, ...]
    weights: tuple[float, ...]
    targets: Values | Labels
    links: tuple[Link, ...]
    noise: Array
    dtype: str
    stream: Stream | None = None
    bounds: Bounds | None = None
    intervals: tuple[Intervals, ...] | None = None
    importances: Array | None = None
    density: Density | None = None
    experts: Experts | None = None

    def scores(self, rows: Array) -> Array:
        """Return the prediction of each coded target."""
        scores = self._mixed(self._member_scores(rows))
        if self.experts:
            scores += self.experts.scores(self.scaled(self._clipped(rows)))
        return self.bounds.bounded(scores, rows) if self.bounds else scores

    def scaled(self, rows: Array) -> Array:
        """Return the rows as the local experts see them."""
        return self.machines[0].design.stack.scaling(rows)

    def predict(self, rows: Array) -> Array:
        return self.targets.decode(self.scores(rows))

    def probabilities(self, rows: Array, output: int) -> Array:
        return self._probabilities(self.scores(rows), output)

    def means(self, scores: Array) -> Array:
        """Return each coded target's mean from its score, which for a label is its probability."""
        if isinstance(self.targets, Values):
            return scores
        return np.hstack([self._probabilities(scores, at) for at in range(len(self.links))])

    def interval(self, rows: Array, level: float) -> Array:
        """Return the predictions' shape with a last axis of the lower and the upper end."""
        if not self.intervals:
            raise InputError("this model has no intervals; fit it again")
        scores = self.scores(rows)
        pairs = zip(self.intervals, scores.T, strict=True)
        halves = np.column_stack([output.half_widths(rows, at, level) for output, at in pairs])
        floor = self.bounds.floor if self.bounds and self.bounds.floor is not None else -np.inf
        ends = (np.maximum(scores - halves, floor), scores + halves)
        return np.stack([self.targets.decode(end) for end in ends], axis=-1)

    def outside(self, rows: Array) -> Array:
        """Return whether each row has a value well outside its column's range in training."""
        return self.bounds.ordinary.excludes(rows) if self.bounds else np.zeros(len(rows), bool)

    def trust(self, rows: Array) -> Array:
        """Return the share of training rows that are more isolated than each, or 0 if `outside`."""
        if self.density is None:
            raise InputError("this model has no trust scores; fit it again")
        scaling = self.machines[0].design.stack.scaling
        return np.where(self.outside(rows), 0, self.density.ranks(self._clipped(rows), scaling))

    def deviations(self, rows: Array) -> Array:
        """Return each prediction's uncertainty: for values, members' spread and noise together.

        For labels, the members' spread in the probability of the label that is predicted.
        """
        by_member = self._member_scores(rows)
        if isinstance(self.targets, Values):
            return self.targets.decode(np.sqrt(self._variance(by_member) + self.noise**2))
        columns = []
        for output, scores in enumerate(self.targets.split(self._mixed(by_member))):
            chosen = (np.arange(len(rows)), scores.argmax(axis=1))
            votes = [self._probabilities(member, output)[chosen] for member in by_member]
            columns.append(np.sqrt(self._variance(np.array(votes))))
        return shaped(np.column_stack(columns), self.targets.is_flat)

    def hidden(self, rows: Array) -> Array:
        """Return H, the features that the first machine's readout weighs."""
        return hidden(self.machines[0].design.stack, self._clipped(rows), self.dtype)

    def with_readouts(self, readouts: Sequence[Readout]) -> "Predictor":
        pairs = zip(self.machines, readouts, strict=True)
        return replace(self, machines=tuple(replace(old, readout=new) for old, new in pairs))

    def _clipped(self, rows: Array) -> Array:
        return self.bounds.inputs.clip(rows) if self.bounds else rows

    def _member_scores(self, rows: Array) -> Array:
        rows = self._clipped(rows)
        return np.array([machine.scores(rows, self.dtype) for machine in self.machines])

    def _mixed(self, by_member: Array) -> Array:
        return weighted_mean(self.weights, by_member)

    def _variance(self, by_member: Array) -> Array:
        return self._mixed((by_member - self._mixed(by_member)) ** 2)

    def _probabilities(self, scores: Array, output: int) -> Array:
        assert isinstance(self.targets, Labels)
        return np.exp(self.links[output].log_probabilities(self.targets.split(scores)[output]))
