"""The features that only the layers of a table's model read: flags, codes, date parts and words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.calendar import PARTS, Calendar
from dmelm.kernels.preprocessing.labels import label_codes
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.preprocessing.words import Words
from dmelm.kernels.tables.variables import LABEL, NUMBER, UNKNOWN, WORDS, Variable

# How the label of a gap is shown.
MISSING = "(missing)"


@dataclass(frozen=True)
class Codes:
    """A column of labels, as each row's position among `labels`, which has the commonest first.

    If the column `has_gaps`, a gap has the position 0, and the labels start at 1. If it
    `is_capped`, training had more labels than these, and the others keep their target means.
    """

    name: str
    labels: tuple[str, ...]
    has_gaps: bool
    is_capped: bool

    @property
    def titles(self) -> tuple[str, ...]:
        """What each position stands for."""
        return (MISSING, *self.labels) if self.has_gaps else self.labels

    def read(self, cells: Any, spelling: Spelling) -> Array:
        codes, is_gap = label_codes(cells, spelling, self.labels)
        return np.where(is_gap | (codes >= 0), codes + 1, codes) if self.has_gaps else codes


@dataclass
class FeatureLayout:
    """The variables of a row, and the name and column of each feature after its `n_plain` first."""

    n_plain: int
    names: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)

    def add_features(self, column: str, *names: str) -> tuple[int, ...]:
        """Append features that are made from this column, and return their places in a row."""
        first = self.n_plain + len(self.names)
        self.names += names
        self.columns += [column] * len(names)
        return tuple(range(first, first + len(names)))


@dataclass(frozen=True)
class LayerInputs:
    """The rules for the features that follow the plain ones, in this order.

    `has_gaps` says which of the number features get a flag for a gap.
    """

    has_gaps: Array
    codes: tuple[Codes, ...] = ()
    calendars: tuple[Calendar, ...] = ()
    words: tuple[Words, ...] = ()

    def read(
        self,
        numbers: Array,
        cells: Mapping[str, Any],
        seconds: Mapping[str, Array],
        means: Mapping[str, Array],
        spelling: Spelling,
    ) -> list[Array]:
        """Return the features in parts, from the unfilled numbers and other columns by name."""
        parts = [np.isnan(numbers[:, self.has_gaps])]
        for rule in self.codes:
            parts.append(codes := rule.read(cells[rule.name], spelling)[:, None])
            if rule.is_capped and rule.name in means:
                # Beside a label's own unit, its cross-fitted mean would give the row's target away.
                parts.append(np.where(codes == UNKNOWN, means[rule.name], 0))
        parts += [calendar.read(seconds[calendar.name]) for calendar in self.calendars]
        return parts + [words.read(cells[words.name], spelling) for words in self.words]

    def layout(
        self,
        n_plain: int,
        numbers: Sequence[tuple[str, str]],
        trends: Mapping[str, int],
        means: TargetMeans | None,
    ) -> FeatureLayout:
        """Return where `read` puts each variable.

        `numbers` are the name and the column of each number feature, and `trends` the places of
        the dates' trends.
        """
        layout = FeatureLayout(n_plain)
        add, variables = layout.add_features, layout.variables
        for place, (name, column) in enumerate(numbers):
            flag = add(column, f"{name}:is missing") if self.has_gaps[place] else ()
            variables.append(Variable(name, column, NUMBER, (place, *flag)))
        no_rows = means.by_column(np.empty((0, means.width))) if means else {}
        for rule in self.codes:
            name = rule.name
            variables.append(Variable(name, name, LABEL, add(name, f"{name}:code"), rule.titles))
            n_means = no_rows[name].shape[1] if rule.is_capped and name in no_rows else 0
            for target in range(n_means):
                title = f"{name}:mean of a rare label" + (f"[{target}]" if target else "")
                variables.append(Variable(title, name, NUMBER, add(name, title)))
        for calendar in self.calendars:
            name = calendar.name
            places = add(name, *calendar.feature_names)
            flag = places[len(calendar.parts) :]
            if name in trends:
                variables.append(Variable(name, name, NUMBER, (trends[name], *flag)))
            for part, place in zip(calendar.parts, places, strict=False):
                if labels := PARTS[part].labels:
                    variables.append(Variable(f"{name}:{part}", name, LABEL, (place,), labels))
                else:
                    variables.append(Variable(f"{name}:{part}", name, NUMBER, (place, *flag)))
        for words in self.words:
            name = words.name
            slots = add(name, *(f"{name}:word {slot}" for slot in range(words.n_slots)))
            variables.append(Variable(f"{name}:words", name, WORDS, slots, words.vocabulary))
        return layout
