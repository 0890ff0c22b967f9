"""A table's model explained in the terms of its input: each row's effects, and each column's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.prediction.targets import Labels
from dmelm.kernels.preprocessing.dates import DAY
from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.tables.losses import score_columns
from dmelm.kernels.tables.variables import NUMBER
from dmelm.model.preprocessing import Rules
from dmelm.model.tables import TableModel
from dmelm.stages.preprocessing.columns import ModelColumns

BASELINE, INTERACTIONS = "baseline", "interactions"


@dataclass(frozen=True)
class Explainer:
    """A function from rows to their baseline, the effect of each of `columns`, and interactions.

    It explains one `output`, and of that the class at the position `label`, or else the likeliest.
    Two classes share one score, which is the log odds of the second. `titles` are what the user
    calls the columns.
    """

    model: TableModel
    columns: tuple[str, ...]
    titles: tuple[str, ...]
    output: int = 0
    label: int | None = None

    def __call__(self, rows: Array) -> Array:
        model, scores = self.model, score_columns(self.model.additive.losses)
        place_of = {name: place for place, name in enumerate(self.columns, 1)}
        places = [0, *(place_of[name] for name in model.columns), len(self.columns) + 1]
        effects = np.zeros((len(rows), len(self.columns) + 2))
        for span in tiles(len(rows), len(places) * scores[-1].stop, min_rows=4096):
            effects[span, places] = self._of_label(
                model.explain(rows[span])[..., scores[self.output]]
            )
        return effects

    def _of_label(self, parts: Array) -> Array:
        if parts.shape[2] == 1:
            return -parts[..., 0] if self.label == 0 else parts[..., 0]
        labels = parts.sum(axis=1).argmax(axis=1) if self.label is None else self.label
        return np.asarray(parts[np.arange(len(parts)), :, labels])


def explainer_for(model: TableModel, taken: ModelColumns, output: Any, label: Any) -> Explainer:
    """Return the explainer for the columns that a model has `taken`, in their input's order.

    A column that the fit left out has an effect of 0, and one that the user dropped has none.
    """
    targets, shown = model.targets, {*model.columns, *dict(taken.rules.left_out)}
    if output not in range(targets.n_outputs):
        raise InputError(f"output={output!r} must be a position from 0 to {targets.n_outputs - 1}")
    columns = tuple(
        dict.fromkeys([*(name for name in taken.header if name in shown), *model.columns])
    )
    explainer = Explainer(model, columns, taken.labels or columns, int(output))
    if label is None:
        return explainer
    if not isinstance(targets, Labels):
        raise InputError(f"label={label!r} names a class, and a regressor has none")
    classes = list(targets.outputs[output].array)
    if label not in classes:
        raise InputError(
            f"label={label!r} is not a class; there are: {listed([*map(str, classes)])}"
        )
    return replace(explainer, label=classes.index(label))


def explanation_names(columns: Sequence[str]) -> list[str]:
    """Return the names of an explanation's parts. A column with a reserved name is marked."""
    marked = (f"{name} (column)" if name in (BASELINE, INTERACTIONS) else name for name in columns)
    return [BASELINE, *marked, INTERACTIONS]


def effect_frames(model: TableModel, rules: Rules) -> dict[str, Any]:
    """Return each variable's curve in the additive layer, as a dataframe, on the link's scale."""
    import pandas as pd

    names, units = _score_names(model), _score_units(model)
    # The trend of a time of day stays a number of days, since it has no date.
    origins = {rule.name: rule.origin for rule in rules.dates if not 0 <= rule.origin < DAY}
    frames = {}
    for place, variable in enumerate(model.variables):
        effect = model.additive.effect_of(place)
        values: Any = effect.points
        if variable.kind != NUMBER:
            values = [variable.labels[code] for code in effect.points]
        elif variable.name in origins:
            values = pd.to_datetime(np.round(origins[variable.name] + DAY * values), unit="s")
        heights = dict(zip(names, (effect.heights * units).T, strict=True))
        frame = pd.DataFrame({"value": values, **heights, "share": effect.shares})
        if variable.kind == NUMBER:
            frame = frame.assign(is_knot=effect.is_knot)
            frame = frame.sort_values("value", kind="stable", ignore_index=True)
        frames[variable.name] = frame
    return frames


def _score_names(model: TableModel) -> list[str]:
    """Return "effect" for each score, with its output and its class where there are several."""
    names, targets = list[str](), model.targets
    for output, loss in enumerate(model.additive.losses):
        name = f"effect_{output}" if targets.n_outputs > 1 else "effect"
        if isinstance(targets, Labels) and loss.n_scores > 1:
            names += [f"{name}_{label}" for label in targets.outputs[output].labels]
        else:
            names.append(name)
    return names


def _score_units(model: TableModel) -> Array:
    """Return what takes each score's effects from the layer's units to the target's own."""
    if isinstance(model.targets, Labels):
        return np.ones(1)
    is_linear = [loss.link_name == "identity" for loss in model.additive.losses]
    return np.where(is_linear, model.targets.spreads, 1.0)
