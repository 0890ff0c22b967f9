"""`partial_fit`: starting a stream from a fit, and taking a further batch into it."""

from dataclasses import replace
from functools import partial

import numpy as np

from dmelm.engine.running import shared
from dmelm.errors import InputError
from dmelm.kernels.examples import Examples, join_examples
from dmelm.kernels.prediction.scaling import SCALING_ROWS
from dmelm.kernels.prediction.targets import Coding, Labels, class_weights
from dmelm.kernels.ridge import ReadoutSpec, sufficient_statistics
from dmelm.kernels.sample import Sample
from dmelm.model.prediction import Predictor, Stream
from dmelm.stages.prediction.fit import PredictorFit
from dmelm.stages.prediction.online import advance, first_validation, with_labels
from dmelm.stages.prediction.spec import PredictorSpec
from dmelm.stages.prediction.survey import survey
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.stages.prediction.training import KEPT_SHARE, CodedTable
from dmelm.storage.work import WorkStore


def stream_of(fit: PredictorFit, spec: ReadoutSpec) -> Stream | None:
    """Return the state that `partial_fit` continues from, or None if the fit kept no statistics."""
    stack = fit.predictor.machines[0].design.stack
    total = sufficient_statistics(stack, fit.sample, spec) if fit.sample_is_whole else fit.total
    return None if total is None else Stream(total, fit.n_rows, first_validation(fit.sample))


def take_in(predictor: Predictor, stream: Stream, table: Table, spec: PredictorSpec) -> Predictor:
    """Return the predictor that has also learnt from `table`, a further batch."""
    splitter = Splitter(spec.by_time, table.rows.n_rows, stream.n_rows, spec.seed)
    # Later rows may lie anywhere, so the bounds are dropped.
    predictor, targets = replace(predictor, stream=stream, bounds=None), predictor.targets
    if table.targets.size != table.rows.n_rows * targets.n_outputs:
        raise InputError(
            f"y has shape {table.targets.shape}, but the model has {targets.n_outputs} outputs"
        )
    predictor = _with_new_columns(predictor, table, splitter)
    coding = Coding(targets)
    if isinstance(targets, Labels):
        [classes] = table.rows.runner.fetch(survey(table, splitter, 0, WorkStore()).value.classes)
        predictor = with_labels(predictor, classes)
        assert isinstance(predictor.targets, Labels)
        factors = class_weights(spec.class_weight, predictor.targets.outputs, (), is_complete=False)
        coding = Coding(predictor.targets, factors)
    design = shared(predictor.machines[0].design)
    added = CodedTable(table, splitter, coding, KEPT_SHARE).sufficient_statistics(
        design, spec.readout
    )
    runner = table.rows.runner
    holding = table.per_batch(partial(_held_out, coding=coding), splitter)
    total, validation = runner.fetch(added, holding.reduce(runner, "sample", _first_of))
    batch = Stream(total, table.rows.n_rows, validation)
    return advance(predictor, batch, spec.readout, latest_only=spec.by_time)


def _with_new_columns(predictor: Predictor, table: Table, splitter: Splitter) -> Predictor:
    """Return the predictor that sees any column that was constant until this batch."""
    [machine] = predictor.machines
    stack = machine.design.stack
    if np.isfinite(stack.scaling.deviation).all():
        return predictor
    [found] = table.rows.runner.fetch(survey(table, splitter, SCALING_ROWS, WorkStore()).value)
    sample = found.sample.rows[found.sample.weights > 0]
    scaling = stack.scaling.with_new_variation(sample, found.row_extent)
    design = replace(machine.design, stack=replace(stack, scaling=scaling))
    return replace(predictor, machines=(replace(machine, design=design),))


def _held_out(_start: int, batch: Sample, coding: Coding) -> Examples:
    return first_validation(coding.examples(batch, KEPT_SHARE))


def _first_of(*parts: Examples) -> Examples:
    return first_validation(join_examples(*parts))
