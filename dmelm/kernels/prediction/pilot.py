"""Pilot fits: small fits on a sample, and the search for a layer that they guide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.calibration import softmax_error
from dmelm.kernels.prediction.curves import fit_curves, quantile_knots
from dmelm.kernels.prediction.descriptions import AUTO, KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.stack import Stack, build_stack, matrix_root, relevance_map
from dmelm.kernels.randomness import generator
from dmelm.kernels.ridge import ReadoutSpec, Solution, solve_examples, validation_part

# A search runs dozens of pilots, so each is small. Those that choose the width get more rows.
PILOT_ROWS, PILOT_UNITS, WIDE_PILOT_ROWS = 4096, 384, 8192
# Enough rows for the mean outer product of the gradients.
GRADIENT_ROWS = 2000
# The most rounds of relevance that "auto" tries.
USUAL_ROUNDS = 3
# Curves must be fine enough for a fast column. Each column costs one, so wide rows get none.
N_KNOTS, MAX_CURVED_COLUMNS = 33, 256
# A change must cut the pilot's squared error by this share, or the simpler choice stays.
MIN_GAIN = 0.005
# Doubling the width costs four times the work, and must earn more.
MIN_WIDENING_GAIN = 0.03
# If the last doubling that was tried gains this much, two more follow instead of one.
STEEP_GAIN = 0.08
# A relevance map is fitted to the rows that judge it, so on few rows it gains this much by luck.
MAX_LUCKY_GAIN = 0.04
TRIED_WIDTHS = (256, 512, 1024)
ACTIVATIONS_TRIED = (("tanh", "random"), ("relu", "random"), ("tanh", "pairs"), ("relu", "pairs"))
KERNELS_TRIED = ("laplace", "gaussian")


@dataclass(frozen=True)
class PilotTrial:
    """One pilot fit: the step of the search that ran it, its last layer and its error."""

    step: str
    layer: Layer
    error: float


@dataclass(frozen=True)
class PilotFit:
    """A small fit, its out-of-sample error, and the relevance rounds behind its stack."""

    stack: Stack
    layers: tuple[Layer, ...]
    solution: Solution
    error: float
    rounds: int = 0

    def beats(self, other: "PilotFit", gain: float = MIN_GAIN) -> bool:
        return self.error < (1 - gain) * other.error - 1e-12


def has_unit_at_every_row(layer: Layer, n_rows: int) -> bool:
    """Return whether the rows are so few that all become exemplars."""
    return isinstance(layer, KernelLayer) and layer.n_hidden == AUTO and n_rows <= TRIED_WIDTHS[-1]


def with_last(layers: Sequence[Layer], **changes: object) -> tuple[Layer, ...]:
    """Return the layers with these fields of the last one changed."""
    return (*layers[:-1], replace(layers[-1], **changes))  # type: ignore[arg-type]


def kinds_of(requested: Layer, width: int = PILOT_UNITS) -> Iterator[Layer]:
    """Yield the concrete layers that `requested` allows, at a pilot's width and first scale."""
    width = width if requested.n_hidden == AUTO else min(int(requested.n_hidden), PILOT_UNITS)
    scale = 1.0 if requested.scale == AUTO else requested.scale
    if isinstance(requested, KernelLayer):
        for kernel in KERNELS_TRIED if requested.kernel == AUTO else (requested.kernel,):
            yield KernelLayer(width, kernel, scale)
        return
    for activation, weights in dict.fromkeys(
        (
            activation if requested.activation == AUTO else requested.activation,
            weights if requested.weights == AUTO else requested.weights,
        )
        for activation, weights in ACTIVATIONS_TRIED
    ):
        yield RandomLayer(width, activation, scale, weights)


@dataclass
class Pilot:
    """Runs pilot fits of `n_units` on a shuffled sample, and notes each in `trials`."""

    sample: Examples
    readout: ReadoutSpec
    class_counts: tuple[int, ...]
    seed: int
    auto_scale: bool
    n_units: int
    step: str = "scales"
    trials: list[PilotTrial] = field(default_factory=list)

    def trial(self, base: Stack, layers: Sequence[Layer], n_rows: int = PILOT_ROWS) -> PilotFit:
        stack = build_stack(base, layers, self.sample.rows, self.seed)
        examples = self.sample[:n_rows]
        solution = solve_examples(stack, examples, self.readout)
        error = float(solution.errors.min())
        if self.class_counts and np.isfinite(error):
            # Squared error favours sharper units than those that classify best.
            validation = validation_part(examples)
            error = softmax_error(solution.predictions, validation, self.class_counts)
        self.trials.append(PilotTrial(self.step, layers[-1], float(error)))
        return PilotFit(stack, tuple(layers), solution, error)

    def search(
        self, base: Stack, inner: Sequence[Layer], requested: Layer, n_rounds: int | None
    ) -> PilotFit:
        """Return the best last layer and relevance map."""
        kinds = list(kinds_of(requested, self.n_units))[: None if self.auto_scale else 1]
        first = self.trial(base, (*inner, kinds[0]))
        if n_rounds != 0 and self.sample.rows.shape[1] <= MAX_CURVED_COLUMNS:
            first = self._with_column_scales(first)
        self.step = "scales"
        starts = (first, *(self.trial(first.stack, (*inner, kind)) for kind in kinds[1:]))
        rivals = list(map(self._best_scale, starts))
        best = self._with_mixtures(_best(rivals), n_rounds)
        if best.rounds and self.auto_scale:
            # On stretched inputs another kind of unit may suit better.
            self.step = "scales on the relevance map"
            others = [kind for kind in kinds if replace(best.layers[-1], scale=1.0) != kind]
            trials = [self._best_scale(self.trial(best.stack, (*inner, kind))) for kind in others]
            rivals = [best, *(replace(trial, rounds=best.rounds) for trial in trials)]
        if self.n_units < len(self.sample) and has_unit_at_every_row(requested, len(self.sample)):
            return self._best_at_full_width(rivals)
        return _best(rivals)

    def _best_at_full_width(self, rivals: Sequence[PilotFit]) -> PilotFit:
        """Judge the kinds again with a unit at every row, which suits rough kernels better."""
        self.step = "a unit at every row"

        def widened(fit: PilotFit) -> PilotFit:
            trial = self.trial(fit.stack, with_last(fit.layers, n_hidden=len(self.sample)))
            return replace(trial, rounds=fit.rounds)

        return _best(list(map(widened, rivals)))

    def _best_scale(self, start: PilotFit) -> PilotFit:
        """Halve or double the scale for as long as that helps."""
        last = start.layers[-1]
        if not self.auto_scale or getattr(last, "activation", None) in ("relu", "hardlim"):
            return start
        best = start
        for factor in (0.5, 2.0):
            for _ in range(6):
                layers = with_last(best.layers, scale=float(best.layers[-1].scale) * factor)
                trial = self.trial(best.stack, layers)
                if not trial.beats(best):
                    break
                best = trial
            if best is not start:
                break
        return best

    def _with_column_scales(self, best: PilotFit) -> PilotFit:
        """Stretch each column by how steeply the target varies along it, if that helps.

        A pilot is blind to a column that varies much faster than the others. So a curve for each
        column is fitted to the pilot's residuals, and their slopes add to the pilot's.
        """
        self.step, scored = "columns' own scales", validation_part(self.sample[:PILOT_ROWS])
        for _ in range(2):
            columns = best.stack.scaling(scored.rows)
            left = scored.targets - best.solution.predictions
            curves = fit_curves(quantile_knots(columns, N_KNOTS), columns, left, scored.weights)
            energies = np.mean(self._gradients(best) ** 2, axis=0) + curves.steepness() ** 2
            stretch = relevance_map(np.diag(np.sqrt(energies)))
            trial = self.trial(replace(best.stack, relevance=stretch), best.layers)
            if not trial.beats(best, 2 * MIN_GAIN):
                break
            best = trial
        return best

    def _with_mixtures(self, best: PilotFit, n_rounds: int | None) -> PilotFit:
        """Stretch along the pilot's gradients: `n_rounds` times, or else while that helps."""
        n_rows, n_columns = self.sample.rows[:PILOT_ROWS].shape
        latest, least_gain = best, 2 * MIN_GAIN + min(4 * n_columns / n_rows, MAX_LUCKY_GAIN)
        for done in range(USUAL_ROUNDS if n_rounds is None else n_rounds):
            self.step = f"relevance round {done + 1}"
            stretched = replace(latest.stack, relevance=relevance_map(self._gradients(latest)))
            latest = self._best_scale(self.trial(stretched, latest.layers))
            if n_rounds is not None or latest.beats(best, least_gain):
                best = replace(latest, rounds=done + 1)
            # The first round often only turns the map, and the second brings the gain.
            elif done:
                break
        return best

    def _gradients(self, trial: PilotFit) -> Array:
        rows, coefficients = self.sample.rows[:GRADIENT_ROWS], trial.solution.readout.coefficients
        # A random sign for each row and target gives the sum over targets, at the cost of one.
        signs = generator(self.seed, "signs").choice([-1, 1], (len(rows), coefficients.shape[1]))
        return trial.stack.gradients(rows, signs @ coefficients.T)

    def width(
        self, base: Stack, layers: Sequence[Layer], n_rows: float, most: int
    ) -> tuple[int, PilotFit | None]:
        """Double the width while that pays on the sample, and as far as the rows can use it.

        The widest trial is returned too if the width goes beyond it.
        """
        if n_rows <= TRIED_WIDTHS[-1]:
            ample = [width for width in TRIED_WIDTHS if width >= 2 * n_rows]
            return min(ample, default=TRIED_WIDTHS[-1]), None
        self.step = "widths"
        trials: list[PilotFit] = []
        for width in TRIED_WIDTHS:
            if width >= most:
                return most, None
            trials.append(self.trial(base, with_last(layers, n_hidden=width), WIDE_PILOT_ROWS))
            if len(trials) > 1 and not trials[-1].beats(trials[-2], MIN_WIDENING_GAIN):
                return width, None
        # The sample can show no more, so the last gain says how much further to go.
        is_steep = trials[-1].beats(trials[-2], STEEP_GAIN)
        return min(most, (4 if is_steep else 2) * width), trials[-1]

    def soften_relevance(self, best: PilotFit) -> PilotFit:
        """Return the fit with roots of its relevance map, while a wide layer gains by them."""
        self.step = "softened relevance maps"
        for _ in range(2):
            if best.stack.relevance is None:
                break
            softer = replace(best.stack, relevance=matrix_root(best.stack.relevance))
            trial = self.trial(softer, best.layers, WIDE_PILOT_ROWS)
            if not trial.beats(best, 0):
                break
            best = trial
        return best


def _best(trials: Sequence[PilotFit]) -> PilotFit:
    return reduce(lambda best, trial: trial if trial.beats(best) else best, trials)
