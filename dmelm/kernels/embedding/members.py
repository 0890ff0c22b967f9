"""One ELM of the embedding's ensemble: choosing its recipe, and fitting it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dmelm.kernels.arrays import Array, first_near_minimum
from dmelm.kernels.embedding.blend import Blend, blend_of
from dmelm.kernels.embedding.lesson import Lesson
from dmelm.kernels.embedding.neighbors import neighborhoods
from dmelm.kernels.layers import NormalizedGaussians, RandomUnits, draw_units, hidden
from dmelm.kernels.moments import accumulate
from dmelm.kernels.randomness import derive_seed, generator, held_out, member_stretch
from dmelm.kernels.readout import Readout, RidgePath, solve_readout

NARROW, WIDE = 256, 1024
# Relative to the coordinates' spread. A narrow network that is this close is kept, for its speed.
CLOSE_ENOUGH = 0.03
SCALES = {"tanh": (0.25, 0.5, 1.0, 2.0), "gaussian": (0.5, 1.0, 1.5, 2.0, 3.0)}
# The first stands where no rows can judge them.
PENALTIES = (1.0, 0.0, 10.0)
MAX_LEAVE_ONE_OUT_ROWS = 3000
HELD_OUT_SHARE = 0.2
ROWS_PER_UNIT = 40
PILOT_ROWS = 6000

Units = RandomUnits | NormalizedGaussians


@dataclass(frozen=True)
class Recipe:
    """What the members have in common. A larger `scale` makes sharper units."""

    units: Literal["tanh", "gaussian", "blend"]
    n_hidden: int
    scale: float
    manifold_penalty: float


@dataclass(frozen=True)
class Network:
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

    network: Network | Blend
    residuals: Array

    @property
    def error(self) -> float:
        return relative_error(self.residuals)


def relative_error(residuals: Array) -> float:
    return float(np.sqrt(np.mean(residuals**2)))


def fit_member(lesson: Lesson, recipe: Recipe, *, index: int, dtype: str, seed: int) -> Member:
    """Member number `index`. All members hold out the same rows, so their residuals compare."""
    if recipe.units == "blend":
        targets = lesson.targets[: lesson.n_landmarks]
        blend = blend_of(lesson.landmarks, targets)
        return Member(blend, (targets - blend.leave_one_out()) / targets.std(axis=0))
    n_rows = lesson.n_landmarks + ROWS_PER_UNIT * recipe.n_hidden
    own = replace(recipe, scale=recipe.scale * member_stretch(seed, index))
    units = _draw(lesson, own, derive_seed(seed, "member", index))
    return _fit(lesson, np.arange(min(n_rows, len(lesson.inputs))), units, recipe, dtype, seed)


def choose_recipe(
    lesson: Lesson, *, n_hidden: int | None, manifold_penalty: float | None, dtype: str, seed: int
) -> Recipe:
    """Pick the units and scale, then the width, then the penalty, each by a pilot's error."""
    count = len(lesson.inputs)
    # Taken from the end, where the placed rows are: they show the noise that new rows will have.
    pilot = np.arange(max(count - PILOT_ROWS, 0), count)
    errors: dict[Recipe, float] = {}

    def ranked(recipes: list[Recipe]) -> list[Recipe]:
        for recipe in recipes:
            if recipe not in errors:
                units = _draw(lesson, recipe, derive_seed(seed, "pilot"))
                errors[recipe] = _fit(lesson, pilot, units, recipe, dtype, seed).error
        return sorted(recipes, key=lambda recipe: float(f"{errors[recipe]:.4g}"))

    width, penalty = min(n_hidden or NARROW, WIDE), manifold_penalty or 0.0
    kinds: list[Literal["tanh", "gaussian"]] = ["tanh", "gaussian"]
    best = ranked([Recipe(kind, width, scale, penalty) for kind in kinds for scale in SCALES[kind]])
    if n_hidden is None and errors[best[0]] > CLOSE_ENOUGH and count > NARROW:
        best = ranked([best[0], *(replace(recipe, n_hidden=WIDE) for recipe in best[:3])])
    if manifold_penalty is None:
        best = [replace(best[0], manifold_penalty=weight) for weight in PENALTIES]
        best = ranked(best) if lesson.has_placed_rows else best
    return replace(best[0], n_hidden=n_hidden or best[0].n_hidden)


def _draw(lesson: Lesson, recipe: Recipe, seed: int) -> Units:
    if recipe.units == "tanh":
        return draw_units(lesson.landmarks, recipe.n_hidden, scale=recipe.scale, seed=seed)
    # Landmarks first, since they cover sparse regions too; then placed rows, if more are wanted.
    pool = lesson.inputs[: max(lesson.n_landmarks, recipe.n_hidden)]
    centres = pool[generator(seed, "centres").permutation(len(pool))[: recipe.n_hidden]]
    return gaussians_on(centres, recipe.scale)


def gaussians_on(centres: Array, scale: float) -> NormalizedGaussians:
    """Each as wide as the gap to its fourth neighbour, over `scale`."""
    spacing = neighborhoods(centres, 4).distances[:, -1]
    spacing = np.maximum(spacing, np.median(spacing) / 100 or 1.0)
    return NormalizedGaussians(centres, spacing / scale)


def _fit(
    lesson: Lesson, rows: Array, units: Units, recipe: Recipe, dtype: str, seed: int
) -> Member:
    spreads = lesson.targets.std(axis=0)
    # Each coordinate counts alike, however short; but not one that is only rounding.
    spreads = np.maximum(spreads, 1e-6 * spreads.max())
    inputs, targets = lesson.inputs[rows], lesson.targets[rows] / spreads
    penalty = None
    if recipe.manifold_penalty:
        penalty = lesson.alignment.penalty(units, lesson.landmarks)
        penalty *= recipe.manifold_penalty * len(rows)
    # The penalty all but dictates the landmarks' targets, so it cannot be judged on them.
    judged = rows >= lesson.n_landmarks if lesson.has_placed_rows else np.ones(len(rows), bool)
    trial_penalty = penalty if lesson.has_placed_rows else None
    if len(rows) <= MAX_LEAVE_ONE_OUT_ROWS:
        moments = accumulate(units, inputs, targets, dtype=dtype)
        path = RidgePath.solve(moments, trial_penalty)
        alphas = path.alphas(dtype)
        by_alpha = path.leave_one_out(hidden(units, inputs[judged], dtype), targets[judged], alphas)
        best = first_near_minimum(np.mean(by_alpha**2, axis=(0, 2)))
        alpha, residuals = alphas[best], by_alpha[:, best]
    else:
        aside = judged & held_out(rows, HELD_OUT_SHARE, seed)
        kept, fold = (
            accumulate(units, inputs[part], targets[part], dtype=dtype) for part in (~aside, aside)
        )
        path = RidgePath.solve(kept, trial_penalty)
        alphas = path.alphas(dtype)
        alpha = alphas[first_near_minimum(path.held_out_errors(fold, alphas))]
        residuals = targets[aside] - path.readout(alpha).predict(units, inputs[aside], dtype)
        moments = kept + fold
    readout = solve_readout(moments, alpha, penalty)
    in_units = Readout(readout.coefficients * spreads, readout.intercept * spreads)
    return Member(Network(units, in_units), residuals)
