"""`partial_fit`: starting a stream from a fit, and taking a further batch into it."""

from dataclasses import replace
from functools import partial

from dmelm.errors import InputError
from dmelm.kernels.prediction.examples import Examples, join_examples
from dmelm.kernels.prediction.predictor import Predictor, Stream
from dmelm.kernels.prediction.solving import ReadoutSpec, tally
from dmelm.kernels.prediction.streaming import advance, first_judged, with_labels
from dmelm.kernels.prediction.targets import Coding, Labels, class_weights
from dmelm.stages.predictor import Fit, PredictorSpec
from dmelm.stages.running import shared
from dmelm.stages.survey import survey
from dmelm.stages.table import Batch, Lottery, Table
from dmelm.stages.training import KEPT_SHARE, CodedTable
from dmelm.storage.work import WorkStore


def stream_of(fit: Fit, spec: ReadoutSpec) -> Stream | None:
    """What a fit leaves for `partial_fit` to go on from, if its rows' tally can be had."""
    stack = fit.predictor.machines[0].design.stack
    total = tally(stack, fit.sample, spec) if fit.sample_is_whole else fit.total
    return None if total is None else Stream(total, fit.n_rows, first_judged(fit.sample))


def take_in(predictor: Predictor, stream: Stream, table: Table, spec: PredictorSpec) -> Predictor:
    lottery = Lottery(spec.by_time, table.rows.n_rows, stream.n_rows, spec.seed)
    predictor, targets = replace(predictor, stream=stream), predictor.targets
    n_outputs = len(targets.outputs if isinstance(targets, Labels) else targets.spreads)
    if table.targets.size != table.rows.n_rows * n_outputs:
        raise InputError(
            f"y has shape {table.targets.shape}, but the model has {n_outputs} outputs"
        )
    coding = Coding(targets)
    if isinstance(targets, Labels):
        [classes] = table.rows.runner.fetch(survey(table, lottery, 0, WorkStore()).value.classes)
        predictor = with_labels(predictor, classes)
        assert isinstance(predictor.targets, Labels)
        factors = class_weights(spec.class_weight, predictor.targets.outputs, ())
        coding = Coding(predictor.targets, factors)
    own = shared(predictor.machines[0].design)
    added = CodedTable(table, lottery, coding, KEPT_SHARE).tally(own, spec.readout)
    runner, holding = table.rows.runner, table.per_batch(partial(_held_out, coding=coding), lottery)
    total, judged = runner.fetch(added, holding.reduce(runner, "sample", _first_of))
    batch = Stream(total, table.rows.n_rows, judged)
    return advance(predictor, batch, spec.readout, latest_only=spec.by_time)


def _held_out(_start: int, batch: Batch, coding: Coding) -> Examples:
    return first_judged(batch.coded(coding, KEPT_SHARE))


def _first_of(*parts: Examples) -> Examples:
    return first_judged(join_examples(*parts))
