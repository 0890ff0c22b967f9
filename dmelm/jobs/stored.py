"""A stored model, and the features that it takes from a new input."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da

from dmelm.engine.rows import Rows
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.estimators.base import (
    Transformer,
    batch_column_of,
    feature_axes,
    fitted_record,
    model_columns,
    wide_layer_of,
)
from dmelm.estimators.ltsa import LTSA
from dmelm.estimators.manifold import ManifoldELM
from dmelm.estimators.preprocessor import Preprocessor
from dmelm.jobs import settings
from dmelm.jobs.inputs import OpenInput, TableInput
from dmelm.jobs.plan import applying_plan
from dmelm.jobs.remembered import open_as_fitted, settings_of_fit
from dmelm.notices import collecting_notices
from dmelm.persistence import load, steps_of
from dmelm.stages.atlas.applying import corrected
from dmelm.stages.dataset import ArrayDataset, TableDataset, as_dataset
from dmelm.stages.prediction.wide import network_rows
from dmelm.stages.preprocessing.columns import columns_at, number_blocks
from dmelm.stages.preprocessing.inference import Options
from dmelm.stages.preprocessing.matching import are_comparable
from dmelm.storage.work import WorkStore


class StoredModelJob:
    """A job that uses a stored model. Its constructor checks the step and writes nothing.

    The input goes through the model's `steps`, of which `estimator` is the last.
    """

    def __init__(self, step: settings.Apply | settings.Score) -> None:
        self.steps = steps_of(load(step.model))
        self.estimator, first = self.steps[-1], self.steps[0]
        if isinstance(self.estimator, LTSA | Preprocessor):
            raise InputError(
                f"{step.model} holds an {type(self.estimator).__name__}, which places no new rows"
            )
        for member in self.steps:
            if isinstance(member, Transformer):
                member.set_output(transform="default")
        self.columns = model_columns(first)
        assert step.input is not None
        fit, rules = settings_of_fit(step.model), self.columns.rules
        self.input = open_as_fitted(step.input, fit, rules, feature_axes(first), self._check_input)
        self.command, self.batches = step.command, self._find_batches(step.batch)

    def _find_batches(self, flag: str | None) -> list[str]:
        """Return the column that `--batch` names, or else the fit's, if this input has it."""
        if flag:
            if not getattr(fitted_record(self.estimator), "correction", None):
                raise InputError("--batch needs an embedding that was fitted with --batch")
            return [self.input.find("--batch", flag)]
        if name := batch_column_of(self.estimator):
            with suppress(InputError):
                return [self.input.find("--batch", name)]
        return []

    def _check_input(self, source: OpenInput) -> None:
        """Raise if the input, as it was opened, cannot hold the model's columns."""
        if isinstance(source, TableInput) or not (source.given.columns or source.given.drop):
            self.columns.match(source.dataset())

    def _find_columns(self, reserved: Sequence[str]) -> None:
        """Find the input's columns that the model takes. `reserved` ones count only if named."""
        source, given, reserved = self.input, self.input.given, [*reserved, *self.batches]
        dataset, rules = source.dataset(), self.columns.rules
        named = tuple(source.find_columns("--columns", given.columns))
        dropped = source.find_columns("--drop", given.drop)
        # Where names cannot be matched, these columns are taken in their order.
        self._in_order: list[int] | None = None
        if isinstance(dataset, ArrayDataset):
            is_matched = are_comparable(rules.columns or self.columns.labels, dataset.labels)
            if (named or dropped) and not is_matched:
                self._in_order = Options(named, tuple(dropped)).chosen(source.names)
                rules.check_array(len(self._in_order))
            else:
                self.columns.match(dataset)
        elif self.columns.match(dataset) is None:
            dropped += [*filter(source.is_column, reserved), *(() if named else source.index)]
            places = Options(named, tuple(dropped)).chosen(source.names)
            numbers = [place for place in places if source.holds_numbers(source.names[place])]
            vectors = [place for place in numbers if source.names[place] in dataset.widths]
            self._in_order = vectors or numbers
            rules.check_array(sum(dataset.widths.get(source.names[at], 1) for at in self._in_order))

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        return applying_plan(self.input, self.columns.rules.width, capacity)

    def _features(
        self,
        store: WorkStore,
        beside: Sequence[str],
        numbers: Sequence[str],
        kept: Sequence[str] = (),
    ) -> Rows:
        """Return the rows that the last step takes.

        `beside` are other columns to load, some of them `numbers`.
        """
        source, dataset = self.input, self.input.dataset()
        if isinstance(dataset, TableDataset):
            texts, numeric = self._table_columns(dataset)
            numeric += filter(source.holds_numbers, self.batches)
            used = [*texts, *numeric, *beside, *self.batches]
            source.load(store, used, [*numeric, *numbers], kept)
        else:
            source.load(store, (), ())
        features: Any = dataset if self._in_order is None else _taken(dataset, self._in_order)
        with collecting_notices(source.notices):
            for step in self.steps[:-1]:
                features = step.transform(features)
                if isinstance(features, da.Array):
                    features = as_dataset(features)
            rows = model_columns(self.estimator).features(features).rows()
        if isinstance(self.estimator, ManifoldELM):
            return rows
        return network_rows(wide_layer_of(self.estimator), rows)

    def _corrected(self, rows: Rows) -> Rows:
        """Return the rows that an embedding's maps take, less the offsets of their batches."""
        batch = self.input.column(self.batches[0]).lazy() if self.batches else None
        with collecting_notices(self.input.notices):
            points: Rows = corrected(fitted_record(self.estimator), rows, batch)
        return points

    def _table_columns(self, table: TableDataset) -> tuple[list[str], list[str]]:
        """Return the table's columns that the model reads as text, and those that are numbers."""
        if self._in_order is not None:
            return [], [table.names[place] for place in self._in_order]
        match, rules = self.columns.match(table), self.columns.rules
        assert match is not None
        n_numbers = len(rules.numbers) if rules.columns else len(match.places)
        numbers, texts = match.places[:n_numbers], match.places[n_numbers:]
        return (
            [table.names[place] for place in texts if place is not None],
            [table.names[place] for place in numbers if place is not None],
        )

    def _summary(self) -> dict[str, Any]:
        return {
            "command": self.command,
            "input": self.input.describe(),
            "n_rows": self.input.n_rows,
            "n_features": model_columns(self.estimator).rules.width,
            "notices": list(self.input.notices),
        }


def _taken(dataset: TableDataset | ArrayDataset, places: list[int]) -> ArrayDataset:
    """Return these columns as a matrix that has no names."""
    if isinstance(dataset, TableDataset):
        width = sum(dataset.widths.get(dataset.names[place], 1) for place in places)
        return dataset.as_array(partial(number_blocks, dataset, places), width)
    narrowed = dataset.as_array(
        lambda: columns_at(dataset.read(), places), len(places), dataset.values_per_row
    )
    return replace(narrowed, has_gaps=dataset.has_gaps)
