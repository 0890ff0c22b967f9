"""Online sequential learning: a fitted predictor takes in further rows through its tally."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples, join_examples
from dmelm.kernels.prediction.targets import Classes, Labels
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import ReadoutSpec, Tally, solve_tally
from dmelm.model.prediction import Machine, Predictor, Stream
from dmelm.stages.prediction.members import combine

MAX_VALIDATION_ROWS = 1000
# With fewer held-out rows than this, the ridge and the calibration stay as they are.
MIN_VALIDATION_ROWS = 50


def with_labels(predictor: Predictor, outputs: Sequence[Classes]) -> Predictor:
    """Make room for labels that are new: their columns were zero in every row so far."""
    stream, [machine] = predictor.stream, predictor.machines
    assert stream is not None
    assert isinstance(predictor.targets, Labels)
    targets, places = predictor.targets.joined(outputs)
    if len(places) == 0:
        return predictor

    def widened(columns: Array) -> Array:
        return np.insert(columns, places, 0, axis=-1)

    parts = (part.with_zero_targets(places) for part in (stream.total.kept, stream.total.fold))
    validation = replace(stream.validation, targets=widened(stream.validation.targets))
    readout = Readout(widened(machine.readout.coefficients), widened(machine.readout.intercept))
    return replace(
        predictor,
        machines=(replace(machine, readout=readout),),
        targets=targets,
        noise=widened(predictor.noise),
        stream=Stream(Tally(*parts), stream.n_rows, validation),
    )


def expecting(predictor: Predictor, classes: Any) -> Predictor:
    """With the labels that `partial_fit` was told of: one list, or one for each output."""
    if not isinstance(predictor.targets, Labels):
        raise InputError("classes is for classifiers; pass weights as sample_weight=")
    lists = [classes] if len(predictor.targets.outputs) == 1 else classes
    return with_labels(predictor, [Classes.of(np.unique(labels)) for labels in lists])


def advance(predictor: Predictor, batch: Stream, spec: ReadoutSpec, latest_only: bool) -> Predictor:
    """Solve again with `batch`. With `latest_only`, earlier batches' folds join the kept rows."""
    stream = predictor.stream
    assert stream is not None
    total, validation = (
        stream.total + batch.total,
        join_examples(stream.validation, batch.validation),
    )
    if latest_only:
        kept = stream.total.kept + stream.total.fold + batch.total.kept
        total, validation = Tally(kept, batch.total.fold), batch.validation
    stream = Stream(total, stream.n_rows + batch.n_rows, first_validation(validation))
    [machine] = predictor.machines
    can_judge = len(stream.validation) >= MIN_VALIDATION_ROWS
    spec = spec if can_judge or spec.alpha is not None else replace(spec, alpha=machine.alpha)
    solution = solve_tally(machine.design.stack, total, stream.validation.rows, spec)
    if can_judge:
        predictor = combine(
            [machine.design], [solution], stream.validation, predictor.targets, spec.dtype
        )
    machines = (Machine(machine.design, solution.readout, float(solution.alpha)),)
    return replace(predictor, machines=machines, stream=stream)


def first_validation(examples: Examples) -> Examples:
    """The first held-out rows, which are the same however the stream is cut into batches."""
    return examples[np.flatnonzero(examples.aside & (examples.weights > 0))[:MAX_VALIDATION_ROWS]]
