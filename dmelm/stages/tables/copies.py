"""The pass that notes every row's key and target, in a table that has copies."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dmelm.engine.running import task
from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.prediction.targets import Coding
from dmelm.kernels.ridge import validation_part
from dmelm.kernels.sample import Sample
from dmelm.kernels.tables.copies import KnownRows, known_rows, row_keys
from dmelm.kernels.tables.variables import Variable
from dmelm.stages.prediction.training import Training

# Bounds the pass's result and what the model stores, at about 12 bytes for a value.
MAX_KNOWN_VALUES = 2**20


def find_known_rows(
    training: Training, variables: Sequence[Variable], scores: Array
) -> KnownRows | None:
    """Return the memory of the rows, given the model's `scores` for the sample's held-out rows."""
    coded, rows = training.coded, training.coded.table.rows
    if not (training.n_copies and variables) or rows.n_rows * scores.shape[1] > MAX_KNOWN_VALUES:
        return None
    held_out = validation_part(training.sample)
    error = np.average(np.sum((held_out.targets - scores) ** 2, axis=1), weights=held_out.weights)
    noting = partial(_noted, coding=coded.coding, variables=variables)
    noted = coded.table.per_batch(noting, coded.splitter).reduce(rows.runner, "keys", concatenated)
    found = task(_known, noted, n_copies=training.n_copies, error=float(error))
    known: KnownRows | None = rows.runner.fetch(found)[0]
    return known


def _noted(
    _start: int, batch: Sample, coding: Coding, variables: Sequence[Variable]
) -> list[Array]:
    examples = coding.examples(batch, np.inf)
    examples = examples[examples.weights > 0]
    return [row_keys(examples.rows, variables), examples.targets, examples.weights]


def _known(noted: list[Array], n_copies: int, error: float) -> KnownRows | None:
    keys, targets, weights = noted
    return known_rows(keys, targets, weights, n_copies, error)
