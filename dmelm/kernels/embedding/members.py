"""One ELM of the embedding's ensemble: choosing its hyperparameters, and fitting it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.training_set import TrainingSet
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import NormalizedGaussians, RandomUnits, draw_units
from dmelm.kernels.moments import accumulate
from dmelm.kernels.neighbors import neighborhoods
from dmelm.kernels.randomness import derive_seed, generator, held_out, member_stretch
from dmelm.kernels.readout import Readout, solve_readout
from dmelm.kernels.ridge import ReadoutSpec, solve_examples

NARROW, WIDE = 256, 1024
# Relative to the coordinates' spread. A narrow network that is this close is kept, for its speed.
CLOSE_ENOUGH = 0.03
SCALES = {"tanh": (0.25, 0.5, 1.0, 2.0), "gaussian": (0.5, 1.0, 1.5, 2.0, 3.0)}
# The first is used where there are no placed rows to validate them on.
PENALTIES = (1.0, 0.0, 10.0)
# Past this many rows, a held-out share is quicker than leave-one-out and as sure.
MAX_LEAVE_ONE_OUT_ROWS = 3000
HELD_OUT_SHARE = 0.2
# More rows than these hardly improve a member, or a pilot's verdict.
ROWS_PER_UNIT = 40
PILOT_ROWS = 6000

Units = RandomUnits | NormalizedGaussians


@dataclass(frozen=True)
class Hyperparameters:
    """What the members have in common. A larger `scale` makes sharper units."""

    units: Literal["tanh", "gaussian"]
    n_hidden: int
    scale: float
    manifold_penalty: float


@dataclass(frozen=True)
class Network:
    """One hidden layer and its linear readout."""

    units: Units
    readout: Readout

    @property
    def width(self) -> int:
        return self.units.width

    def __call__(self, points: Array, dtype: str = "float64") -> Array:
        return self.readout.predict(self.units, points, dtype)


@dataclass(frozen=True)
class Member:
    """A network, and its out-of-sample residuals in units of each coordinate's spread."""

    network: Network
    residuals: Array

    @property
    def error(self) -> float:
        return relative_error(self.residuals)


def relative_error(residuals: Array) -> float:
    return float(np.sqrt(np.mean(residuals**2)))


def fit_member(
    training: TrainingSet, hyperparameters: Hyperparameters, *, index: int, dtype: str, seed: int
) -> Member:
    """Return member number `index`. All hold out the same rows, so their residuals compare."""
    n_rows = training.n_landmarks + ROWS_PER_UNIT * hyperparameters.n_hidden
    stretched = replace(hyperparameters, scale=hyperparameters.scale * member_stretch(seed, index))
    units = _draw(training, stretched, derive_seed(seed, "member", index))
    return _fit(
        training, np.arange(min(n_rows, len(training.inputs))), units, hyperparameters, dtype, seed
    )


def pilot_error(
    training: TrainingSet, *, hyperparameters: Hyperparameters, dtype: str, seed: int
) -> float:
    """Return the out-of-sample error of a network that is fitted on a part of the rows."""
    count = len(training.inputs)
    # Taken from the end, where the placed rows are: they show the noise that new rows will have.
    pilot = np.arange(max(count - PILOT_ROWS, 0), count)
    units = _draw(training, hyperparameters, derive_seed(seed, "pilot"))
    return _fit(training, pilot, units, hyperparameters, dtype, seed).error


def tune_members(
    pilot_errors: Callable[[list[Hyperparameters]], list[float]],
    n_rows: int,
    has_placed_rows: bool,
    *,
    n_hidden: int | None,
    manifold_penalty: float | None,
) -> Hyperparameters:
    """Pick the units and scale, then the width, then the penalty, each by a round of pilots."""
    errors: dict[Hyperparameters, float] = {}

    def ranked(choices: list[Hyperparameters]) -> list[Hyperparameters]:
        untried = [choice for choice in choices if choice not in errors]
        errors.update(zip(untried, pilot_errors(untried), strict=True))
        return sorted(choices, key=lambda hyperparameters: float(f"{errors[hyperparameters]:.4g}"))

    width, penalty = min(n_hidden or NARROW, WIDE), manifold_penalty or 0.0
    kinds: list[Literal["tanh", "gaussian"]] = ["tanh", "gaussian"]
    best = ranked(
        [Hyperparameters(kind, width, scale, penalty) for kind in kinds for scale in SCALES[kind]]
    )
    if n_hidden is None and errors[best[0]] > CLOSE_ENOUGH and n_rows > NARROW:
        best = ranked(
            [best[0], *(replace(hyperparameters, n_hidden=WIDE) for hyperparameters in best[:3])]
        )
    if manifold_penalty is None:
        best = [replace(best[0], manifold_penalty=weight) for weight in PENALTIES]
        best = ranked(best) if has_placed_rows else best
    return replace(best[0], n_hidden=n_hidden or best[0].n_hidden)


def _draw(training: TrainingSet, hyperparameters: Hyperparameters, seed: int) -> Units:
    if hyperparameters.units == "tanh":
        return draw_units(
            training.landmarks, hyperparameters.n_hidden, scale=hyperparameters.scale, seed=seed
        )
    # Landmarks first, since they cover sparse regions too; then placed rows, if more are wanted.
    pool = training.inputs[: max(training.n_landmarks, hyperparameters.n_hidden)]
    centres = pool[generator(seed, "centres").permutation(len(pool))[: hyperparameters.n_hidden]]
    return gaussians_on(centres, hyperparameters.scale)


def gaussians_on(centres: Array, scale: float) -> NormalizedGaussians:
    """Return Gaussian units, each as wide as the gap to its fourth neighbour over `scale`."""
    spacing = neighborhoods(centres, 4).distances[:, -1]
    spacing = np.maximum(spacing, np.median(spacing) / 100 or 1.0)
    return NormalizedGaussians(centres, spacing / scale)


def _fit(
    training: TrainingSet,
    rows: Array,
    units: Units,
    settings: Hyperparameters,
    dtype: str,
    seed: int,
) -> Member:
    """Return the member that these units give on these rows of the training set."""
    spreads = training.targets.std(axis=0)
    # Each coordinate counts alike, however short; but not one that is only rounding.
    spreads = np.maximum(spreads, 1e-6 * spreads.max())
    inputs, targets = training.inputs[rows], training.targets[rows] / spreads
    penalty = np.zeros((units.width, units.width))
    if settings.manifold_penalty:
        penalty = training.alignment.penalty(units, training.landmarks)
        penalty *= settings.manifold_penalty * len(rows)
    # The penalty nearly fixes the landmarks' outputs, so only placed rows can validate it. With
    # none, the ridge is chosen without the penalty, which is added afterwards.
    if training.has_placed_rows:
        is_scored, validated_penalty = rows >= training.n_landmarks, penalty
    else:
        is_scored, validated_penalty = np.ones(len(rows), bool), np.zeros_like(penalty)
    is_validation = np.zeros(len(rows), bool)
    if len(rows) > MAX_LEAVE_ONE_OUT_ROWS:
        is_validation = is_scored & held_out(rows, HELD_OUT_SHARE, seed)
    examples = Examples(inputs, targets, np.ones(len(rows)), is_validation)
    spec, first_scored = ReadoutSpec(None, True, dtype), int(is_scored.argmax())
    solution = solve_examples(units, examples, spec, validated_penalty, first_scored=first_scored)
    readout = solution.readout
    if settings.manifold_penalty and not training.has_placed_rows:
        moments = accumulate(units, inputs, targets, dtype=dtype)
        readout = solve_readout(moments, solution.alpha, penalty)
    residuals = targets[is_validation if examples.has_fold else is_scored] - solution.predictions
    in_units = Readout(readout.coefficients * spreads, readout.intercept * spreads)
    return Member(Network(units, in_units), residuals)
