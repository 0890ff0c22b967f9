"""The fitted state of `Regressor` and `Classifier`: layers over a table's variables."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.bounds import Bounds
from dmelm.kernels.prediction.density import Density
from dmelm.kernels.prediction.intervals import Intervals
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.tables.additive.layer import Additive
from dmelm.kernels.tables.blend import MEMBER_NAMES, MemberBlend, Members
from dmelm.kernels.tables.copies import KnownRows, row_keys
from dmelm.kernels.tables.experts import AxisExperts
from dmelm.kernels.tables.losses import LogLink, Softmax, Squared, score_columns, target_columns
from dmelm.kernels.tables.variables import Variable
from dmelm.model.prediction import Predictor


@dataclass(frozen=True)
class Typicality:
    """The `density` of training rows in their leading features, as `scaling` makes them."""

    scaling: Scaling
    density: Density


@dataclass(frozen=True)
class TableModel:
    """An additive layer, any experts on its residuals, and any HFSR network, blended by output.

    `network` reads the first `n_plain` features of a row. `bounds` limits the additive layer's
    scores, and continues their trends. `means` can stand in for absent features. `importances` has
    a share for each of `columns`, or for each feature if there are no variables. `known` recalls
    the targets of copied rows. The fields from `means` on are set once the members are weighed.
    """

    variables: tuple[Variable, ...]
    n_plain: int
    targets: Values | Labels
    additive: Additive
    experts: AxisExperts | None
    network: Predictor | None
    blends: tuple[MemberBlend, ...]
    bounds: Bounds
    means: Array | None = None
    importances: Array | None = None
    intervals: tuple[Intervals, ...] = ()
    typicality: Typicality | None = None
    known: KnownRows | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the input columns that the model reads, in order."""
        return tuple(dict.fromkeys(variable.column for variable in self.variables))

    @property
    def loss(self) -> str:
        """The name of the outputs' loss, or each one's in turn if they differ."""
        names = [loss.name for loss in self.additive.losses]
        return names[0] if len(set(names)) == 1 else ", ".join(names)

    @property
    def member_weights(self) -> dict[str, float]:
        """The share of each member that the model has, as a mean over the outputs."""
        shares = np.mean([blend.shares for blend in self.blends], axis=0).tolist()
        members = zip(
            MEMBER_NAMES, (self.additive, self.experts, self.network), shares, strict=True
        )
        return {name: share for name, member, share in members if member is not None}

    def members(self, rows: Array) -> Members:
        """Return what each member says of the coded targets."""
        means = self.additive.means(self.bounds.bounded(self.additive.scores(rows), rows))
        corrections = network = None
        if self.experts:
            losses = self.additive.losses
            corrections = self.experts.corrections(rows, self.variables, losses, means)
        if self.network:
            network = self.network.means(self.network.scores(rows[:, : self.n_plain]))
        return Members(means, corrections, network)

    def blended(self, members: Members) -> Array:
        losses = self.additive.losses
        outputs = zip(self.blends, losses, target_columns(losses), strict=True)
        return np.hstack([blend.means(loss, members[:, at]) for blend, loss, at in outputs])

    def scores(self, rows: Array) -> Array:
        """Return the mean of each coded target: a value over its spread, or a probability."""
        means = self.blended(self.members(rows))
        return self.known.recalled(row_keys(rows, self.variables), means) if self.known else means

    def predict(self, rows: Array) -> Array:
        return self.targets.decode(self.scores(rows))

    def probabilities(self, rows: Array, output: int) -> Array:
        assert isinstance(self.targets, Labels)
        return self.targets.split(self.scores(rows))[output]

    def explain(self, rows: Array) -> Array:
        """Return parts that add up to the link of the prediction, in the target's own units.

        The axes are row, part and score. The parts are the baseline, each of `columns`, and then
        all interactions. Two classes have one score, the log odds of the second. More have one
        each: the logarithm of the probability, less the mean of those over the classes.
        """
        places = {column: place for place, column in enumerate(self.columns, 1)}
        parts = np.zeros((len(rows), len(places) + 2, len(self.additive.baseline)))
        parts[:, 0], effects = self.additive.baseline, self.additive.effects(rows)
        beyond = self.bounds.reach.clip(rows) - self.bounds.inputs.clip(rows)
        for at, variable in enumerate(self.variables):
            parts[:, places[variable.column]] += effects[:, at]
            if (trend := self.bounds.trend) is not None:
                feature = variable.features[0]
                parts[:, places[variable.column]] += beyond[:, feature, None] * trend[feature]
        means, losses = self.scores(rows), self.additive.losses
        outputs = zip(losses, score_columns(losses), target_columns(losses), strict=True)
        for output, (loss, scores, targets) in enumerate(outputs):
            block = parts[..., scores]
            if isinstance(loss, Softmax):
                block -= block.mean(axis=2, keepdims=True)
            total = means[:, targets] if isinstance(loss, Squared) else loss.link(means[:, targets])
            block[:, -1] = total - block.sum(axis=1)
            if isinstance(self.targets, Values) and isinstance(loss, LogLink):
                block[:, 0] += np.log(self.targets.spreads[output])
            elif isinstance(self.targets, Values):
                block *= self.targets.spreads[output]
        return parts

    def interval(self, rows: Array, level: float) -> Array:
        """Return the predictions' shape with a last axis of the lower and the upper end."""
        scores = self.scores(rows)
        pairs = zip(self.intervals, scores.T, strict=True)
        halves = np.column_stack([output.half_widths(rows, at, level) for output, at in pairs])
        floors = [-np.inf if loss == Squared(None) else 0 for loss in self.additive.losses]
        ends = (np.maximum(scores - halves, floors), scores + halves)
        return np.stack([self.targets.decode(end) for end in ends], axis=-1)

    def outside(self, rows: Array) -> Array:
        """Return whether each row has a number well outside its range in training."""
        return self.bounds.ordinary.excludes(rows)

    def trust(self, rows: Array) -> Array:
        """Return the share of training rows that are more isolated than each, or 0 if `outside`."""
        assert self.typicality is not None
        scaling, density = self.typicality.scaling, self.typicality.density
        clipped = self.bounds.ordinary.clip(rows)[:, : len(scaling.mean)]
        return np.where(self.outside(rows), 0, density.ranks(clipped, scaling))
