"""Choosing what the user left "auto" in the layers, by small pilot fits on a sample."""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.descriptions import AUTO, Layer
from dmelm.kernels.prediction.pilot import (
    PILOT_UNITS,
    Pilot,
    PilotTrial,
    has_unit_at_every_row,
    kinds_of,
    with_last,
)
from dmelm.kernels.prediction.rare_values import RareValues
from dmelm.kernels.prediction.scaling import fit_scaling
from dmelm.kernels.prediction.stack import Design, Stack, build_stack
from dmelm.kernels.randomness import generator
from dmelm.kernels.ridge import ReadoutSpec

# An inner layer is not tuned. At this low scale it loses little of its input.
INNER_UNITS, INNER_SCALE = 128, 0.5
# More targets would dominate the pilots' cost.
MAX_PILOT_TARGETS = 64
# A relevance map is a square matrix of this side, which each round decomposes.
MAX_RELEVANCE_COLUMNS = 2048
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class StackSpec:
    """The requested layers. None leaves a setting to tuning; `relevance` counts rounds."""

    layers: tuple[Layer, ...]
    direct_links: bool | None
    relevance: int | None


@dataclass(frozen=True)
class Tuning:
    """The chosen design, and the pilot fits that led to it, in order. Models keep the design."""

    design: Design
    trials: tuple[PilotTrial, ...]


def design(
    sample: Examples,
    *,
    spec: StackSpec,
    readout: ReadoutSpec,
    n_rows: float,
    extent: Extent,
    rare: RareValues | None,
    class_counts: tuple[int, ...],
    keep_fold: bool,
    most_units: int,
    stretch: float,
    seed: int,
) -> Tuning:
    """Return the layers with every "auto" chosen, and the pilot fits that chose them.

    The plan has already decided `spec.direct_links`.
    `n_rows` is the number of training rows, which bounds the width that is worth having.
    `extent` and `rare` are what all rows show of the columns.
    `class_counts` has the number of labels of each output, and is empty for regression.
    `most_units` bounds a width that is left to be chosen.
    `stretch` multiplies a tuned scale, so that an ensemble's members differ.
    """
    order = generator(seed, "shuffle").permutation(len(sample))
    if spec.layers and stretch == 1 and has_unit_at_every_row(spec.layers[-1], len(sample)):
        # Nothing in that model is random, so its pilots spread their units evenly over the rows.
        order = np.argsort(np.arange(len(sample)) * GOLDEN_RATIO % 1)
    sample = sample[order]
    links = bool(spec.direct_links)
    all_rows, ends = sample.rows, np.array([extent.low, extent.high])
    if rare is not None:
        # Rare rows would decide every pilot's error, and no pilot has enough of them to learn.
        sample, ends = sample[~rare.usual.excludes(sample.rows)], rare.usual.clip(ends)
    scaling = fit_scaling(sample.rows, sample.weights, ends[1] - ends[0])
    base = Stack(scaling, None, (), links)
    if not spec.layers:
        return Tuning(Design(replace(base, scaling=replace(scaling, rare=rare)), (), 0), ())
    # Leave-one-out validates a pilot on all its rows, unless times or groups set the fold.
    rows = sample if keep_fold else replace(sample, is_validation=np.zeros(len(sample), bool))
    if (n_targets := rows.targets.shape[1]) > MAX_PILOT_TARGETS:
        # A few random mixtures of the targets have nearly the squared error of all.
        signs = generator(seed, "mixtures").choice([-1, 1], (n_targets, MAX_PILOT_TARGETS))
        rows, class_counts = (
            replace(rows, targets=rows.targets @ signs / np.sqrt(MAX_PILOT_TARGETS)),
            (),
        )
    auto_scale = spec.layers[-1].scale == AUTO
    pilot_readout = ReadoutSpec(None, readout.center, "float64")
    pilot = Pilot(rows, pilot_readout, class_counts, seed, auto_scale, min(PILOT_UNITS, most_units))
    layers, rounds = (*map(_inner, spec.layers[:-1]), next(kinds_of(spec.layers[-1]))), 0
    relevance = spec.relevance
    if relevance is None and not (auto_scale and 1 < sample.rows.shape[1] <= MAX_RELEVANCE_COLUMNS):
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
    layers = with_last(layers, n_hidden=width, scale=scale)
    stack = build_stack(replace(base, scaling=replace(scaling, rare=rare)), layers, all_rows, seed)
    built = zip(layers, stack.layers, strict=True)
    layers = tuple(replace(layer, n_hidden=units.width) for layer, units in built)
    return Tuning(Design(stack, layers, rounds), tuple(pilot.trials))


def _inner(requested: Layer) -> Layer:
    """Return an inner layer with nothing left "auto"."""
    return replace(
        next(kinds_of(requested)),
        n_hidden=INNER_UNITS if requested.n_hidden == AUTO else requested.n_hidden,
        scale=INNER_SCALE if requested.scale == AUTO else requested.scale,
    )
