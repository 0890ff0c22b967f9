"""Online sequential learning: a fitted predictor takes in further rows through its statistics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples, join_examples
from dmelm.kernels.prediction.targets import Classes, Labels
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import ReadoutSpec, SufficientStatistics, solve_statistics
from dmelm.model.prediction import Machine, Predictor, Stream
from dmelm.stages.prediction.evidence import fit_links, with_evidence

# These rows are stored with the model, so they are few.
MAX_VALIDATION_ROWS = 1000
# With fewer held-out rows than this, the ridge and the calibration stay as they are.
MIN_VALIDATION_ROWS = 50


def with_labels(predictor: Predictor, outputs: Sequence[Classes]) -> Predictor:
    """Return the predictor with a column for each new label, zero in every row so far."""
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
    if experts := predictor.experts:
        experts = replace(experts, coefficients=widened(experts.coefficients))
        predictor = replace(predictor, experts=experts)
    stream = Stream(SufficientStatistics(*parts), stream.n_rows, validation)
    machines, noise = (replace(machine, readout=readout),), widened(predictor.noise)
    return replace(predictor, machines=machines, targets=targets, noise=noise, stream=stream)


def expecting(predictor: Predictor, classes: Any) -> Predictor:
    """Return the predictor with the `classes` of `partial_fit`: one list, or one per output."""
    if not isinstance(predictor.targets, Labels):
        raise InputError("classes is for classifiers; pass weights as sample_weight=")
    lists = [classes] if len(predictor.targets.outputs) == 1 else classes
    return with_labels(predictor, [Classes.of(np.unique(labels)) for labels in lists])


def advance(predictor: Predictor, batch: Stream, spec: ReadoutSpec, latest_only: bool) -> Predictor:
    """Solve again with `batch`. With `latest_only`, earlier batches' folds join the kept rows."""
    stream = predictor.stream
    assert stream is not None
    total = stream.total + batch.total
    validation = join_examples(stream.validation, batch.validation)
    if latest_only:
        kept = stream.total.kept + stream.total.fold + batch.total.kept
        total, validation = SufficientStatistics(kept, batch.total.fold), batch.validation
    stream = Stream(total, stream.n_rows + batch.n_rows, first_validation(validation))
    [machine] = predictor.machines
    can_validate = len(stream.validation) >= MIN_VALIDATION_ROWS
    spec = machine.design.stack.readout_spec(spec)
    if spec.alpha is None and not can_validate:
        spec = replace(spec, alpha=machine.alpha)
    solution = solve_statistics(machine.design.stack, total, stream.validation.rows, spec)
    machines = (Machine(machine.design, solution.readout, float(solution.alpha)),)
    predictor = replace(predictor, machines=machines, stream=stream)
    # Experts stay as `fit` left them, and have seen the validation rows.
    if not can_validate or predictor.experts:
        return predictor
    if isinstance(labels := predictor.targets, Labels):
        links = fit_links(labels, solution.predictions, stream.validation)
        predictor = replace(predictor, links=links)
    return with_evidence(
        predictor,
        stream.validation,
        stream.validation,
        solution.predictions,
        ramp_variances=solution.spared_variances,
    )


def first_validation(examples: Examples) -> Examples:
    """Return the first held-out rows, which do not depend on how the stream is batched."""
    return examples[
        np.flatnonzero(examples.is_validation & (examples.weights > 0))[:MAX_VALIDATION_ROWS]
    ]
