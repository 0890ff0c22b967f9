"""From a job's input to the features that a new model is fitted on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.memory import Blocks
from dmelm.engine.rows import Rows, as_rows
from dmelm.engine.running import Runner
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record, set_fitted_record
from dmelm.estimators.preprocessor import Preprocessor, preprocessor_options
from dmelm.jobs.inputs import ArrayInput, OpenInput, TableInput
from dmelm.kernels.preprocessing.dates import ISO
from dmelm.kernels.preprocessing.factors import terms_of
from dmelm.kernels.preprocessing.names import listed, look_alikes
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.encoding import cross_fitted, encode
from dmelm.stages.preprocessing.inference import MAX_CATEGORIES, table_rules
from dmelm.stages.preprocessing.rules import learn, prepared
from dmelm.stages.preprocessing.terms import Supervision, candidates
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

# Past this ratio of deviations, distances hardly see the smaller columns.
MAX_SPREAD_RATIO = 20


class Features:
    """A fit's features. A clean array has no `preprocessor`; `width` is a guess until `load`."""

    def __init__(
        self,
        source: OpenInput,
        never: Sequence[str] = (),
        unless_named: Sequence[str] = (),
        **encoding: str,
    ) -> None:
        """`never` and `unless_named` are names that other flags use, and so are no features.

        `encoding` holds the `Preprocessor`'s parameters that a predictor adds.
        """
        given, self.input = source.given, source
        columns = source.find_columns("--columns", given.columns)
        reserved = [
            *never,
            *(name for name in (*unless_named, *source.index) if name not in columns),
        ]
        reserved = [name for name in reserved if source.is_column(name)]
        self.labels = source.find_columns("--categorical", given.categorical)
        has_gaps = isinstance(source, ArrayInput) and source.source.has_gaps
        wanted = Preprocessor(
            columns or None,
            drop=list(dict.fromkeys([*source.find_columns("--drop", given.drop), *reserved]))
            or None,
            missing=list(given.missing) or (["nan"] if has_gaps else None),
            normalize=given.normalize,
            categorical=self.labels or None,
            decimal=source.spelling.decimal,
        )
        is_default = wanted.get_params() == Preprocessor().get_params()
        is_clean = isinstance(source, ArrayInput) and is_default
        wanted.set_params(**encoding)
        self.places = preprocessor_options(wanted).chosen(source.names)
        self.names = [source.names[place] for place in self.places]
        categorical = tuple(name for name in self.labels if name in self.names)
        self._options = replace(preprocessor_options(wanted), drop=(), categorical=categorical)
        self.width, self.n_candidates = len(self.names), 0
        self._cross_fitting: Callable[[da.Array], da.Array] | None = None
        if isinstance(source, TableInput):
            self._options = replace(
                self._options,
                columns=tuple(self.names) if columns else (),
                spelling=source.spelling,
                is_typed=source.is_typed,
            )
            self._estimate(source)
        elif self.labels:
            raise InputError("--categorical needs a table, and the input is an array")
        self.preprocessor = None if is_clean else wanted

    def load(
        self,
        store: WorkStore,
        beside: Sequence[str],
        numbers: Sequence[str],
        kept: Sequence[str] = (),
    ) -> str:
        """Parse and learn what is needed, and return its fingerprint.

        `beside` are other columns, some of them `numbers`.
        """
        source = self.input
        numeric = [
            name for name in self.names if name not in self.labels and source.holds_numbers(name)
        ]
        source.load(store, [*self.names, *beside], [*numeric, *numbers], kept)
        fingerprint = digest([source.describe(), self.places])
        if self.preprocessor is not None:
            self._adopt(self._rules(store, fingerprint))
        return fingerprint

    @property
    def rules(self) -> Rules | None:
        return None if self.preprocessor is None else fitted_record(self.preprocessor)

    @property
    def feature_names(self) -> list[str]:
        if self.rules and self.rules.columns:
            return self.rules.feature_names
        return [f"column {name}" if name.isdecimal() else name for name in self.names]

    def encode(self, supervision: Supervision, store: WorkStore, fingerprint: str) -> bool:
        """Add the target means that help, once loaded, and return whether there are any."""
        rules = self.rules
        assert rules is not None
        blocks = self.input.lazy(self.names, self.width + self.n_candidates)
        key = digest([fingerprint, rules])
        rules, encoded = encode(Runner(), rules, blocks, supervision, self._options, store, key)
        self._adopt(rules)
        if encoded is not None:
            self._cross_fitting = partial(cross_fitted, rules, encoded, supervision.split_keys)
        return encoded is not None

    def rows(self) -> Rows:
        """Return the features, in blocks of the size that the input has now."""
        if self.preprocessor is None:
            return as_rows(self.input.lazy(self.names, self.width))
        rules = fitted_record(self.preprocessor)
        blocks = self.input.lazy(rules.columns or self.names, rules.width)
        preparing = self._cross_fitting or partial(prepared, rules)
        return as_rows(preparing(blocks), skipping=True)

    def blocks(self) -> Blocks:
        """Return the shape of those blocks, for the memory plan."""
        return self.input.shape(self.width, self.preprocessor is not None)

    def _estimate(self, source: TableInput) -> None:
        """Guess the number of features from the first rows. Later ones may differ."""
        head = source.table.head.select(self.names)
        with suppress(InputError):
            self._count(table_rules(head, source.n_rows, self._options)[0])

    def _count(self, rules: Rules) -> None:
        self.width = max(rules.width, 1)
        self.n_candidates = len(candidates(rules)) if self._options.encodes else 0

    def _adopt(self, rules: Rules) -> None:
        assert self.preprocessor is not None
        names = self.input.names if isinstance(self.input, TableInput) else None
        set_fitted_record(self.preprocessor, rules, rules.n_inputs, names)
        self._count(rules)

    def _rules(self, store: WorkStore, fingerprint: str) -> Rules:
        source, options = self.input, self._options
        n_inputs, places = len(source.names), np.array(self.places)
        if isinstance(source, TableInput):
            width = sum(map(source.width_of, self.names))
            rules = learn(
                Runner(), source.lazy(self.names, width), width, options, store, fingerprint
            )
            return replace(rules, n_inputs=n_inputs, places=places[rules.places])
        if not options.spelling.missing:
            # With no gaps declared there is nothing to learn, and a NaN stays an error.
            return Rules(n_inputs, places, (), (), (), options.spelling, None, options.normalize)
        options = replace(options, columns=tuple(map(str, self.places)))
        blocks = source.lazy(self.names, self.width)
        return learn(Runner(), blocks, n_inputs, options, store, fingerprint)

    def describe(self) -> dict[str, Any]:
        """Return the rules, and the notices that they call for."""
        notices = list(self.input.notices)
        if self.preprocessor is None:
            return {"notices": notices}
        rules = fitted_record(self.preprocessor)
        for reason in dict.fromkeys(reason for _, reason in rules.left_out):
            names = listed([repr(name) for name, cause in rules.left_out if cause == reason])
            notices.append(f"left out of the features as {reason}: {names}")
        notices += [
            f"{column.name!r} has look-alike labels, kept apart: {listed(list(map(repr, group)))}"
            for column in rules.categories
            for group in look_alikes(column.labels)[:1]
        ]
        notices += [
            f"{column.name!r} is capped at its {MAX_CATEGORIES} commonest labels; others are zeros"
            for column in rules.categories
            if len(column.labels) == MAX_CATEGORIES
        ]
        notices += [
            f"{column.name!r} holds dates, read as {column.layout}"
            for column in rules.dates
            if column.layout != ISO
        ]
        notices += [
            f"{column.name!r} gives no trend, since the target's drift does not carry on"
            for column in rules.dates
            if not column.has_trend
        ]
        if rules.means and rules.means.is_capped:
            notices.append(
                f"target means are capped at {len(rules.means.keys):,} labels and pairs of them; "
                "other rare ones get the prior"
            )
        return {"notices": notices, "preparation": describe_rules(rules)}

    def units_hint(self) -> list[str]:
        rules = fitted_record(self.preprocessor) if self.preprocessor else None
        if (
            not (rules and rules.imputer)
            or rules.normalize
            or len(rules.numbers) != rules.n_numbers
        ):
            return []
        varying = np.flatnonzero(rules.imputer.high > rules.imputer.low)
        order = varying[np.argsort(rules.imputer.scale[varying])]
        ratio = np.divide(*rules.imputer.scale[order[[-1, 0]]]) if len(order) > 1 else 1
        if ratio < MAX_SPREAD_RATIO:
            return []
        widest, narrowest = (rules.numbers[place].name for place in order[[-1, 0]])
        return [
            f"{widest!r} varies {ratio:,.0f} times as much as {narrowest!r}; "
            "if the columns are in different units, add --standardize"
        ]


def describe_rules(rules: Rules) -> dict[str, Any]:
    return {
        "numbers": {
            column.name: {"width": column.width or 1, "gaps": column.gaps}
            for column in rules.numbers
        },
        "categories": {column.name: list(column.labels) for column in rules.categories},
        "dates": {rule.name: rule.parts for rule in rules.dates},
        "target_means": _describe_means(rules.means) if rules.means else {},
        "left_out": dict(rules.left_out),
        "missing": list(rules.spelling.missing),
        "fills_gaps": rules.imputer is not None,
        "normalize": rules.normalize,
    }


def _describe_means(means: TargetMeans) -> dict[str, int]:
    """Return each term's number of labels."""
    counts = np.bincount(terms_of(means.keys), minlength=len(means.terms))
    return dict(zip(means.titles, counts.tolist(), strict=True))
