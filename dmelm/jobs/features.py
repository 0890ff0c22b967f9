"""From a job's input to the features that a new model is fitted on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.engine.memory import Blocks
from dmelm.engine.rows import Rows, as_rows
from dmelm.engine.running import Runner
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record, set_fitted_record
from dmelm.estimators.preprocessor import Preprocessor, preprocessor_options
from dmelm.jobs.inputs import ArrayInput, Input, TableInput
from dmelm.kernels.preprocessing.names import listed, look_alikes
from dmelm.model.preprocessing import Rules
from dmelm.stages.preprocessing.inference import learn_rules
from dmelm.stages.preprocessing.rules import learn, prepared
from dmelm.storage.records import digest
from dmelm.storage.work import WorkStore

# Past this ratio of deviations, distances hardly see the smaller columns.
MAX_SPREAD_RATIO = 20


class Features:
    """A fit's features. A clean array has no `preprocessor`; `width` is a guess until `load`."""

    def __init__(
        self, source: Input, never: Sequence[str] = (), unless_named: Sequence[str] = ()
    ) -> None:
        """`never` and `unless_named` are names that other flags use, and so are no features."""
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
        self.places = preprocessor_options(wanted).chosen(source.names)
        self.names = [source.names[place] for place in self.places]
        categorical = tuple(name for name in self.labels if name in self.names)
        self._options = replace(preprocessor_options(wanted), drop=(), categorical=categorical)
        self.width = len(self.names)
        if isinstance(source, TableInput):
            self._options = replace(
                self._options,
                columns=tuple(self.names) if columns else (),
                spelling=source.spelling,
                is_typed=source.is_typed,
            )
            self.width = _estimated_width(source, self.names, self._options)
        elif self.labels:
            raise InputError("--categorical needs a table, and the input is an array")
        is_clean = isinstance(source, ArrayInput) and not any(wanted.get_params().values())
        self.preprocessor = None if is_clean else wanted

    def load(
        self,
        store: WorkStore,
        beside: Sequence[str],
        numbers: Sequence[str],
        kept: Sequence[str] = (),
    ) -> Rows:
        """Parse and learn what is needed. `beside` are other columns, some of them `numbers`."""
        source = self.input
        numeric = [
            name for name in self.names if name not in self.labels and source.holds_numbers(name)
        ]
        source.load(store, [*self.names, *beside], [*numeric, *numbers], kept)
        fingerprint = digest([source.describe(), self.places])
        if self.preprocessor is not None:
            rules = self._rules(store, fingerprint)
            names = source.names if rules.columns else None
            set_fitted_record(self.preprocessor, rules, rules.n_inputs, names)
            self.width = rules.width
        return replace(self.rows(), fingerprint=fingerprint)

    def rows(self) -> Rows:
        """Return the features, in blocks of the size that the input has now."""
        if self.preprocessor is None:
            return as_rows(self.input.lazy(self.names, self.width))
        rules = fitted_record(self.preprocessor)
        return as_rows(prepared(rules, self.input.lazy(rules.columns, rules.width)), skipping=True)

    def blocks(self) -> Blocks:
        """Return the shape of those blocks, for the memory plan."""
        return self.input.shape(self.width, self.preprocessor is not None)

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


def _estimated_width(source: TableInput, names: list[str], options: Any) -> int:
    """Return the number of features that the first rows suggest. Later ones may differ."""
    try:
        return learn_rules(source.table.head.select(names), source.n_rows, options).width
    except InputError:
        return len(names)


def describe_rules(rules: Rules) -> dict[str, Any]:
    return {
        "numbers": {
            column.name: {"width": column.width or 1, "gaps": column.gaps}
            for column in rules.numbers
        },
        "categories": {column.name: list(column.labels) for column in rules.categories},
        "left_out": dict(rules.left_out),
        "missing": list(rules.spelling.missing),
        "fills_gaps": rules.imputer is not None,
        "normalize": rules.normalize,
    }
