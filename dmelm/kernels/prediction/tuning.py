"""Choosing what the user left "auto" in the layers, by small pilot fits on a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.calibration import softmax_error
from dmelm.kernels.prediction.curves import fit_curves, quantile_knots
from dmelm.kernels.prediction.descriptions import KernelLayer, Layer, RandomLayer
from dmelm.kernels.prediction.scaling import fit_scaling
from dmelm.kernels.prediction.stack import Stack, build_stack, matrix_root, relevance_map
from dmelm.kernels.randomness import generator
from dmelm.kernels.ridge import ReadoutSpec, Solution, solve_examples, validation_part

AUTO = "auto"
PILOT_ROWS, PILOT_UNITS = 4096, 384
WIDE_PILOT_ROWS = 8192
INNER_UNITS = 128
INNER_SCALE = 0.5
GRADIENT_ROWS = 2000
USUAL_ROUNDS = 3
N_KNOTS, MAX_CURVED_COLUMNS = 33, 256
MAX_PILOT_TARGETS = 64
GOLDEN_RATIO = (1 + 5**0.5) / 2
MAX_LINKED_COLUMNS = 1024
# A change must cut the pilot's squared error by this share, or the simpler choice stays.
MIN_GAIN = 0.005
# Doubling the width costs four times the work, and must earn more.
MIN_WIDENING_GAIN = 0.03
STEEP_GAIN = 0.08
MAX_LUCKY_GAIN = 0.04
TRIED_WIDTHS = (256, 512, 1024)
AUTO_WIDTHS = (*TRIED_WIDTHS, 2048, 4096)
# Rows times units squared, about a minute of one core. Past it the width stays at 1,024.
WORK_BUDGET = 2e12
ACTIVATIONS_TRIED = (("tanh", "random"), ("relu", "random"), ("tanh", "pairs"), ("relu", "pairs"))
KERNELS_TRIED = ("laplace", "gaussian")


@dataclass(frozen=True)
class StackSpec:
    """The requested layers. None leaves a setting to tuning; `relevance` counts rounds."""

    layers: tuple[Layer, ...]
    direct_links: bool | None
    relevance: int | None


@dataclass(frozen=True)
class Design:
    """A stack, the description of its layers with nothing left "auto", and its relevance rounds."""

    stack: Stack
    layers: tuple[Layer, ...]
    rounds: int


@dataclass(frozen=True)
class Trial:
    """One pilot fit: the step of the search that ran it, its last layer and its error."""

    step: str
    layer: Layer
    error: float


@dataclass(frozen=True)
class Tuning:
    """The chosen design, and the pilot fits that led to it, in order. Models keep the design."""

    design: Design
    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class _PilotFit:
    stack: Stack
    layers: tuple[Layer, ...]
    solution: Solution
    error: float
    rounds: int = 0

    def beats(self, other: "_PilotFit", gain: float = MIN_GAIN) -> bool:
        return self.error < (1 - gain) * other.error - 1e-12


def design(
    sample: Examples,
    *,
    spec: StackSpec,
    readout: ReadoutSpec,
    n_rows: float,
    class_counts: tuple[int, ...],
    keep_fold: bool,
    most_units: int,
    stretch: float,
    seed: int,
) -> Tuning:
    """Return the layers with every "auto" chosen, and the pilot fits that chose them.

    `n_rows` is the number of training rows, which bounds the width that is worth having.
    `class_counts` has the number of labels of each output, and is empty for regression.
    `most_units` bounds a width that is left to be chosen.
    `stretch` multiplies a tuned scale, so that an ensemble's members differ.
    """
    order = generator(seed, "shuffle").permutation(len(sample))
    if spec.layers and stretch == 1 and _has_unit_at_every_row(spec.layers[-1], len(sample)):
        # Nothing in that model is random, so its pilots spread their units evenly over the rows.
        order = np.argsort(np.arange(len(sample)) * GOLDEN_RATIO % 1)
    sample = sample[order]
    linked = sample.rows.shape[1] <= MAX_LINKED_COLUMNS or not spec.layers
    links = linked if spec.direct_links is None else spec.direct_links
    base = Stack(fit_scaling(sample.rows, sample.weights), None, (), links)
    if not spec.layers:
        return Tuning(Design(base, (), 0), ())
    # Leave-one-out validates a pilot on all its rows, but would flatter neighbouring readings.
    rows = sample if keep_fold else replace(sample, aside=np.zeros(len(sample), bool))
    if (n_targets := rows.targets.shape[1]) > MAX_PILOT_TARGETS:
        # A few random mixtures of the targets have nearly the squared error of all.
        signs = generator(seed, "mixtures").choice([-1, 1], (n_targets, MAX_PILOT_TARGETS))
        rows, class_counts = replace(rows, targets=rows.targets @ signs / 8), ()
    auto_scale = spec.layers[-1].scale == AUTO
    pilot_readout = ReadoutSpec(None, readout.center, "float64")
    pilot = _Pilot(
        rows, pilot_readout, class_counts, seed, auto_scale, min(PILOT_UNITS, most_units)
    )
    layers, rounds = (*map(_inner, spec.layers[:-1]), next(_kinds(spec.layers[-1]))), 0
    relevance = spec.relevance
    if relevance is None and not (auto_scale and 1 < sample.rows.shape[1] <= 2048):
        relevance = 0
    if auto_scale or relevance:
        # Wide direct links would dominate the pilots' cost and change none of their choices.
        light = replace(base, direct_links=links and sample.rows.shape[1] <= PILOT_UNITS // 4)
        best = pilot.search(light, layers[:-1], spec.layers[-1], relevance)
        rounds = best.rounds
        base, layers = replace(base, relevance=best.stack.relevance), best.layers
    width = spec.layers[-1].n_hidden
    if width == AUTO:
        width, widest = pilot.width(replace(base, direct_links=False), layers, n_rows, most_units)
        width = min(width, most_units)
        if widest is not None and auto_scale and spec.relevance is None:
            widest = pilot.soften_relevance(widest)
            base, layers = replace(base, relevance=widest.stack.relevance), widest.layers
    scale = float(layers[-1].scale) * (stretch if auto_scale else 1)
    layers = _with_last(layers, n_hidden=width, scale=scale)
    stack = build_stack(base, layers, sample.rows, seed)
    built = zip(layers, stack.layers, strict=True)
    layers = tuple(replace(layer, n_hidden=units.width) for layer, units in built)
    return Tuning(Design(stack, layers, rounds), tuple(pilot.trials))


def widest_auto(n_rows: float) -> int:
    """Return the most units that `design` chooses for this many rows."""
    if n_rows <= TRIED_WIDTHS[-1]:
        return TRIED_WIDTHS[-1]
    wider = AUTO_WIDTHS[3:] if n_rows >= 12 * TRIED_WIDTHS[-1] else AUTO_WIDTHS[3:4]
    affordable = [width for width in wider if n_rows * width**2 <= WORK_BUDGET]
    return max(affordable, default=TRIED_WIDTHS[-1])


def _has_unit_at_every_row(layer: Layer, n_rows: int) -> bool:
    return isinstance(layer, KernelLayer) and layer.n_hidden == AUTO and n_rows <= TRIED_WIDTHS[-1]


def _with_last(layers: Sequence[Layer], **changes: object) -> tuple[Layer, ...]:
    return (*layers[:-1], replace(layers[-1], **changes))  # type: ignore[arg-type]


def _kinds(requested: Layer, width: int = PILOT_UNITS) -> Iterator[Layer]:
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


def _inner(requested: Layer) -> Layer:
    """Return an inner layer, which is not tuned: its low scale loses little of the input."""
    return replace(
        next(_kinds(requested)),
        n_hidden=INNER_UNITS if requested.n_hidden == AUTO else requested.n_hidden,
        scale=INNER_SCALE if requested.scale == AUTO else requested.scale,
    )


@dataclass
class _Pilot:
    sample: Examples
    readout: ReadoutSpec
    class_counts: tuple[int, ...]
    seed: int
    auto_scale: bool
    n_units: int
    step: str = "scales"
    trials: list[Trial] = field(default_factory=list)

    def trial(self, base: Stack, layers: Sequence[Layer], n_rows: int = PILOT_ROWS) -> _PilotFit:
        stack = build_stack(base, layers, self.sample.rows, self.seed)
        examples = self.sample[:n_rows]
        solution = solve_examples(stack, examples, self.readout)
        error = float(solution.errors.min())
        if self.class_counts and np.isfinite(error):
            # Squared error favours sharper units than those that classify best.
            validation = validation_part(examples)
            error = softmax_error(solution.predictions, validation, self.class_counts)
        self.trials.append(Trial(self.step, layers[-1], float(error)))
        return _PilotFit(stack, tuple(layers), solution, error)

    def search(
        self, base: Stack, inner: Sequence[Layer], requested: Layer, n_rounds: int | None
    ) -> _PilotFit:
        """Return the best last layer and relevance map."""
        kinds = list(_kinds(requested, self.n_units))[: None if self.auto_scale else 1]
        first = self.trial(base, (*inner, kinds[0]))
        if n_rounds != 0 and self.sample.rows.shape[1] <= MAX_CURVED_COLUMNS:
            first = self._with_own_scales(first)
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
        if self.n_units < len(self.sample) and _has_unit_at_every_row(requested, len(self.sample)):
            return self._best_at_full_width(rivals, n_rounds is None)
        return _best(rivals)

    def _best_at_full_width(self, rivals: Sequence[_PilotFit], may_unmap: bool) -> _PilotFit:
        """Judge the kinds again with a unit at every row, which suits rough kernels better."""
        self.step = "a unit at every row"

        def widened(fit: _PilotFit) -> _PilotFit:
            trial = self.trial(fit.stack, _with_last(fit.layers, n_hidden=len(self.sample)))
            return replace(trial, rounds=fit.rounds)

        best = _best(list(map(widened, rivals)))
        if not may_unmap or best.stack.relevance is None:
            return best
        plain = widened(replace(best, stack=replace(best.stack, relevance=None), rounds=0))
        # The map was fitted to these same rows, which flatters it.
        return best if best.beats(plain, STEEP_GAIN) else plain

    def _best_scale(self, start: _PilotFit) -> _PilotFit:
        """Halve or double the scale for as long as that helps."""
        last = start.layers[-1]
        if not self.auto_scale or getattr(last, "activation", None) in ("relu", "hardlim"):
            return start
        best = start
        for factor in (0.5, 2.0):
            for _ in range(6):
                layers = _with_last(best.layers, scale=float(best.layers[-1].scale) * factor)
                trial = self.trial(best.stack, layers)
                if not trial.beats(best):
                    break
                best = trial
            if best is not start:
                break
        return best

    def _with_own_scales(self, best: _PilotFit) -> _PilotFit:
        """Stretch each column by how steeply the target varies along it, if that helps.

        A pilot is blind to a column that varies much faster than the others. So a curve for each
        column is fitted to what the pilot leaves, and their slopes add to the pilot's.
        """
        self.step, scored = "columns' own scales", validation_part(self.sample[:PILOT_ROWS])
        for _ in range(2):
            columns, left = (
                best.stack.scaling(scored.rows),
                scored.targets - best.solution.predictions,
            )
            curves = fit_curves(quantile_knots(columns, N_KNOTS), columns, left, scored.weights)
            energies = np.mean(self._gradients(best) ** 2, axis=0) + curves.steepness() ** 2
            stretch = relevance_map(np.diag(np.sqrt(energies)))
            trial = self.trial(replace(best.stack, relevance=stretch), best.layers)
            if not trial.beats(best, 2 * MIN_GAIN):
                break
            best = trial
        return best

    def _with_mixtures(self, best: _PilotFit, n_rounds: int | None) -> _PilotFit:
        """Stretch along the pilot's gradients: `n_rounds` times, or else while that helps."""
        # A map is fitted to the rows that judge it, so on few rows it gains by luck.
        n_rows, n_columns = self.sample.rows[:PILOT_ROWS].shape
        latest, least_gain = best, 2 * MIN_GAIN + min(4 * n_columns / n_rows, MAX_LUCKY_GAIN)
        for done in range(USUAL_ROUNDS if n_rounds is None else n_rounds):
            self.step = f"relevance round {done + 1}"
            stretched = replace(latest.stack, relevance=relevance_map(self._gradients(latest)))
            latest = self._best_scale(self.trial(stretched, latest.layers))
            if n_rounds is not None or latest.beats(best, least_gain):
                best = replace(latest, rounds=done + 1)
            # The first round often only turns the map, and the second brings the gain.
            elif done or best.beats(latest, 2 * STEEP_GAIN):
                break
        return best

    def _gradients(self, trial: _PilotFit) -> Array:
        rows, coefficients = self.sample.rows[:GRADIENT_ROWS], trial.solution.readout.coefficients
        # A random sign for each row and target gives the sum over targets, at the cost of one.
        signs = generator(self.seed, "signs").choice([-1, 1], (len(rows), coefficients.shape[1]))
        return trial.stack.gradients(rows, signs @ coefficients.T)

    def width(
        self, base: Stack, layers: Sequence[Layer], n_rows: float, most: int
    ) -> tuple[int, _PilotFit | None]:
        """Double the width while that pays on the sample, and as far as the rows can use it.

        The widest trial is returned too if the width goes beyond it.
        """
        if n_rows <= TRIED_WIDTHS[-1]:
            ample = [width for width in TRIED_WIDTHS if width >= 2 * n_rows]
            return min(ample, default=TRIED_WIDTHS[-1]), None
        self.step = "widths"
        trials: list[_PilotFit] = []
        for width in TRIED_WIDTHS:
            if width >= most:
                return most, None
            trials.append(self.trial(base, _with_last(layers, n_hidden=width), WIDE_PILOT_ROWS))
            if len(trials) > 1 and not trials[-1].beats(trials[-2], MIN_WIDENING_GAIN):
                return width, None
        # The sample can show no more, so the last gain says how much further to go.
        is_steep = trials[-1].beats(trials[-2], STEEP_GAIN)
        return min(widest_auto(n_rows), (4 if is_steep else 2) * width), trials[-1]

    def soften_relevance(self, best: _PilotFit) -> _PilotFit:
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


def _best(trials: Sequence[_PilotFit]) -> _PilotFit:
    return reduce(lambda best, trial: trial if trial.beats(best) else best, trials)
