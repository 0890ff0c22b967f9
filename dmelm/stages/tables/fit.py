"""The fit of a table's model: its members, and then their weights."""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.targets import Labels
from dmelm.kernels.tables.variables import Variable
from dmelm.model.tables import TableModel
from dmelm.stages.prediction.fit import fit_predictor
from dmelm.stages.prediction.table import Table
from dmelm.stages.prediction.training import CodedTable, prepare_training
from dmelm.stages.tables.spec import TableSpec
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore


@dataclass(frozen=True)
class TableFit:
    """A model, and the by-products of its fit that its held-out scores need.

    `trial` is the model without the held-out fold, or None under leave-one-out. `scores` are out
    of sample, for the sample's validation rows, and on the scale of `TableModel.scores`.
    """

    model: TableModel
    trial: TableModel | None
    coded: CodedTable
    sample: Examples
    scores: Array
    n_rows: int


def fit_table_model(
    table: Table, variables: tuple[Variable, ...], n_plain: int, spec: TableSpec, store: WorkStore
) -> TableFit:
    """Fit a model to rows of features, of which HFSR reads the first `n_plain`."""
    rows = table.rows
    fingerprint = rows.fingerprint and digest([rows.fingerprint, n_plain])
    plain = replace(
        table, rows=replace(rows, array=rows.array[:, :n_plain], fingerprint=fingerprint)
    )
    fit = fit_predictor(plain, spec.network, store)
    training = prepare_training(table, spec.network, fit.plan, store)
    targets = fit.predictor.targets
    loss = "logistic" if isinstance(targets, Labels) else "squared"
    model = TableModel(variables, n_plain, targets, loss, fit.predictor)
    trial = replace(model, network=fit.trial) if fit.trial else None
    sample = training.sample
    scores = (trial or model).scores(sample.rows[sample.is_validation if trial else np.s_[:]])
    return TableFit(model, trial, training.coded, sample, scores, fit.n_rows)
