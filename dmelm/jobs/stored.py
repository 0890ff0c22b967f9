"""A stored model, and the features that it takes from a new input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmelm.engine.rows import Rows, as_rows
from dmelm.engine.running import Capacity
from dmelm.errors import InputError
from dmelm.estimators.base import feature_axes, fitted_record
from dmelm.estimators.ltsa import LTSA
from dmelm.estimators.preprocessor import Preprocessor
from dmelm.jobs import settings
from dmelm.jobs.inputs import ArrayInput, OpenInput, TableInput
from dmelm.jobs.plan import applying_plan
from dmelm.jobs.remembered import open_as_fitted, settings_of_fit
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.names import numbered, require_places
from dmelm.kernels.preprocessing.values import Spelling, markers
from dmelm.model.preprocessing import Numbers, Rules
from dmelm.persistence import load, steps_of
from dmelm.stages.preprocessing.inference import Options
from dmelm.stages.preprocessing.rules import prepared
from dmelm.stages.preprocessing.unseen import unseen_notices
from dmelm.storage.work import WorkStore


class StoredModelJob:
    """A job that uses a stored model. Its constructor checks the step and writes nothing.

    The input goes through `rules`, then through `between`, and then to `estimator`.
    """

    def __init__(self, step: settings.Apply | settings.Score) -> None:
        *self.between, self.estimator = steps_of(load(step.model))
        if isinstance(self.estimator, LTSA | Preprocessor):
            raise InputError(
                f"{step.model} holds an {type(self.estimator).__name__}, which places no new rows"
            )
        has_rules = bool(self.between) and isinstance(self.between[0], Preprocessor)
        self.preprocessor = self.between.pop(0) if has_rules else None
        self.first = [*self.between, self.estimator][0]
        n_features = self.first.n_features_in_
        plain = Rules(n_features, np.arange(n_features), (), (), (), Spelling())
        self.rules = [fitted_record(self.preprocessor) if self.preprocessor else plain]
        self.axes = feature_axes(self.estimator)
        headers = self.rules[0].columns or getattr(self.first, "feature_names_in_", ())
        by_header = (Axis("", tuple(headers)),) * bool(len(headers))
        assert step.input is not None
        fit, axes = settings_of_fit(step.model), self.axes or by_header
        self.input = open_as_fitted(step.input, fit, self.rules[0], axes, self._check_columns)
        self.command = step.command

    def _check_columns(self, source: OpenInput) -> None:
        """Raise if the input, as it was opened, cannot hold the model's columns."""
        [rules], given = self.rules, source.given
        if not isinstance(source, ArrayInput):
            if rules.columns:
                self._by_name(rules, source)
        elif not (given.columns or given.drop):
            rules.check_array(source.features.shape[1])

    def _match_columns(self, reserved: Sequence[str]) -> None:
        """Match the input's columns to the model's. `reserved` ones are features only if named."""
        source, [rules] = self.input, self.rules
        given = source.given
        dropped = [*source.find_columns("--drop", given.drop), *filter(source.is_column, reserved)]
        dropped += [name for name in source.index if not given.columns]
        options = Options(tuple(source.find_columns("--columns", given.columns)), tuple(dropped))
        if isinstance(source, ArrayInput):
            if (given.columns or given.drop) and not source.is_matched:
                flagged = replace(options, drop=tuple(source.find_columns("--drop", given.drop)))
                places = np.array(flagged.chosen(source.names))
                self.rules.insert(0, Rules(len(source.names), places, (), (), (), Spelling()))
            width = source.features.shape[1]
            rules.check_array(self.rules[0].width if len(self.rules) > 1 else width)
            self.rules[-1] = replace(rules, skips=rules.skips or source.source.has_gaps)
        elif rules.columns:
            self.rules = [self._by_name(rules, source)]
        else:
            self.rules.insert(0, self._as_matrix(options))
            rules.check_array(self.rules[0].width)
        # Columns are matched by now, and scikit-learn would warn that blocks have no names.
        if hasattr(self.first, "feature_names_in_"):
            del self.first.feature_names_in_

    def _by_name(self, rules: Rules, source: OpenInput) -> Rules:
        """Return the rules, with their columns spelled as the input spells them."""
        assert self.preprocessor is not None
        names, fitted = list(source.names), list(self.preprocessor.feature_names_in_)
        known = names
        is_numbered = all(tuple(labels) == numbered(len(labels)) for labels in (fitted, names))
        if is_numbered and len(names) != len(fitted):
            # With no header, a file that lacks the target has its later columns renumbered.
            known = [name for name in fitted if name not in markers(self.preprocessor.drop)]
            if len(known) != len(names):
                raise InputError(
                    f"the input has no header and {len(names)} columns; the model needs the "
                    f"fit's {len(fitted)}, or the {len(known)} without its targets and dropped ones"
                )
        places = require_places(rules.columns, known, "the model's column")
        spelled = {old: names[place] for old, place in zip(rules.columns, places, strict=True)}
        return replace(rules.renamed(spelled), spelling=source.spelling)

    def _as_matrix(self, options: Options) -> Rules:
        """Return rules that feed a table's vectors, or else numbers, to a model of an array."""
        source = self.input
        assert isinstance(source, TableInput)
        labels = self.axes[0].labels if len(self.axes) == 1 else ()
        labels = labels if set(labels) & set(source.names) else ()
        if names := list(getattr(self.first, "feature_names_in_", labels)):
            places = require_places(names, source.names, "the model's column")
        else:
            places = [
                at for at in options.chosen(source.names) if source.holds_numbers(source.names[at])
            ]
        widths = {source.names[at]: source.width_of(source.names[at]) for at in places}
        vectors = tuple(Numbers(name, width) for name, width in widths.items() if width > 1)
        numbers = vectors or tuple(map(Numbers, widths))
        return Rules(len(places), np.empty(0, int), numbers, (), (), source.spelling)

    def plan(self, capacity: Capacity) -> dict[str, Any]:
        return applying_plan(self.input, max(rules.width for rules in self.rules), capacity)

    def _features(
        self,
        store: WorkStore,
        beside: Sequence[str],
        numbers: Sequence[str],
        kept: Sequence[str] = (),
    ) -> Rows:
        """Return the features. `beside` are other columns to load, some of them `numbers`."""
        first = self.rules[0]
        numeric = [column.name for column in first.numbers]
        self.input.load(store, [*first.columns, *beside], [*numeric, *numbers], kept)
        width = max(rules.width for rules in self.rules)
        if first.categories or first.means:
            self.input.notices += unseen_notices(first, self.input.lazy(first.text_columns, width))
        blocks = self.input.lazy(first.columns, width)
        for rules in self.rules:
            if self.preprocessor or rules.skips or rules is not self.rules[-1]:
                blocks = prepared(rules, blocks)
        for step in self.between:
            blocks = step.transform(blocks)
        return as_rows(blocks, skipping=True)

    def _summary(self) -> dict[str, Any]:
        return {
            "command": self.command,
            "input": self.input.describe(),
            "n_rows": self.input.n_rows,
            "n_features": self.estimator.n_features_in_,
            "notices": list(self.input.notices),
        }
