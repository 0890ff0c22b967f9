"""The `Preprocessor` that a command's flags describe, and the columns that it needs loaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dmelm.engine.memory import Blocks
from dmelm.engine.running import Runner
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.estimators.preprocessor import Preprocessor, preprocessor_options
from dmelm.jobs.inputs import ArrayInput, OpenInput, TableInput
from dmelm.model.preprocessing import Rules
from dmelm.stages.dataset import ArrayDataset, TableDataset
from dmelm.stages.preprocessing.fit import narrowed_options
from dmelm.stages.preprocessing.inference import table_rules
from dmelm.stages.preprocessing.terms import candidates
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore


class Features:
    """The features of a command's fit.

    Attributes
    ----------
    preprocessor
        None for a clean array.
    names
        The input's columns that may become features.
    width, n_candidates
        The number of features, and of target means to try. Both are guesses until `prepare`.
    """

    def __init__(
        self,
        source: OpenInput,
        never: Sequence[str] = (),
        unless_named: Sequence[str] = (),
        **encoding: Any,
    ) -> None:
        """`never` and `unless_named` are names that other flags use, and so are not features.

        `encoding` holds the `Preprocessor`'s parameters that a predictor adds.
        """
        given, self.input = source.given, source
        columns = source.find_columns("--columns", given.columns)
        unnamed = [name for name in (*unless_named, *source.index) if name not in columns]
        reserved = [name for name in (*never, *unnamed) if source.is_column(name)]
        dropped = dict.fromkeys([*source.find_columns("--drop", given.drop), *reserved])
        self.labels = source.find_columns("--categorical", given.categorical)
        is_array = isinstance(source, ArrayInput)
        if is_array and self.labels:
            raise InputError("--categorical needs a table, and the input is an array")
        has_gaps = isinstance(source, ArrayInput) and source.source.has_gaps
        wanted = Preprocessor(
            columns or None,
            drop=list(dropped) or None,
            missing=list(given.missing) or (["nan"] if has_gaps else None),
            normalize=given.normalize,
            categorical=self.labels or None,
            decimal=source.spelling.decimal,
        )
        is_clean = is_array and wanted.get_params() == Preprocessor().get_params()
        self.preprocessor = None if is_clean else wanted.set_params(**encoding)
        self._options = preprocessor_options(wanted)
        places = self._options.chosen(source.names)
        self.names = [source.names[place] for place in places]
        self.width, self.n_candidates = len(self.names), 0
        self.likely_rules: Rules | None = None
        if isinstance(source, TableInput):
            options = narrowed_options(source.dataset(), places, self._options)
            # The first rows give a guess for the memory plan. Later ones may differ.
            with suppress(InputError):
                head = source.table.head.select(self.names)
                self._count(table_rules(head, source.n_rows, options)[0])

    def load(
        self,
        runner: Runner,
        store: WorkStore,
        about: Any,
        beside: Sequence[str],
        numbers: Sequence[str],
        kept: Sequence[str] = (),
    ) -> TableDataset | ArrayDataset:
        """Parse the columns that are needed, and return the input as the estimators take it.

        `beside` are other columns, some of them `numbers`. `about` stands for what the fit is
        given beside the features, and goes into the fingerprint.
        """
        source = self.input
        numeric = [
            name for name in self.names if name not in self.labels and source.holds_numbers(name)
        ]
        source.load(store, [*self.names, *beside], [*numeric, *numbers], kept)
        fingerprint = digest([source.describe(), self.names, about])
        return replace(source.dataset(), runner=runner, store=store, fingerprint=fingerprint)

    def prepare(
        self,
        dataset: TableDataset | ArrayDataset,
        y: Any = None,
        groups: Any = None,
        weights: Any = None,
    ) -> ArrayDataset:
        """Fit the preprocessor, and return the features of the dataset."""
        if self.preprocessor is None:
            assert isinstance(dataset, ArrayDataset)
            return dataset
        features: ArrayDataset = self.preprocessor.fit_transform(dataset, y, groups, weights)
        self._count(fitted_record(self.preprocessor))
        return features

    @property
    def rules(self) -> Rules | None:
        return None if self.preprocessor is None else fitted_record(self.preprocessor)

    @property
    def feature_names(self) -> list[str]:
        if self.rules and self.rules.columns:
            return self.rules.feature_names
        return [f"column {name}" if name.isdecimal() else name for name in self.names]

    def blocks(self) -> Blocks:
        """Return the shape of the features' blocks, for the memory plan."""
        return self.input.shape(self.width, self.preprocessor is not None)

    def _count(self, rules: Rules) -> None:
        self.likely_rules = rules
        self.width = self.input.feature_width = max(rules.width, 1)
        self.n_candidates = len(candidates(rules, self._options)) if self._options.encodes else 0
