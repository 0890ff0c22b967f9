"""Choosing between classes and a regression, from all rows of the targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import map_with_starts
from dmelm.engine.running import Runner, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.targets import MAX_CLASSES
from dmelm.kernels.preprocessing.conversions import as_arrow
from dmelm.kernels.preprocessing.labels import meanings, respelled
from dmelm.kernels.preprocessing.task import MAX_GUESSED_CLASSES, are_codes
from dmelm.kernels.preprocessing.values import as_text, composed, decoded
from dmelm.storage.work import Stage, WorkStore

CLASSIFICATION, REGRESSION = "classification", "regression"
# The rows with each value of one output: floats for numbers, and text for anything else.
# It is None once a number is not whole.
ValueCounts = Counter[Any] | None


@dataclass(frozen=True)
class Task:
    """Whether the targets are classes or quantities, and a notice if that was a guess.

    `n_columns` is what a readout fits: one for each output, or for each class of each.
    `classes` has, for each output that is text, the commonest spelling of each of its labels.
    """

    name: str
    n_columns: int
    classes: tuple[tuple[str, ...], ...] = ()
    notices: tuple[str, ...] = ()

    @property
    def has_labels(self) -> bool:
        return self.name == CLASSIFICATION


TASK = Stage("task", Task)


def find_task(
    runner: Runner,
    targets: da.Array,
    given: str | None = None,
    store: WorkStore | None = None,
    fingerprint: str | None = None,
) -> Task:
    """Return the task for targets of shape (n,) or (n, outputs), in which gaps are ignored.

    `given` is a task that the user named. `fingerprint` must cover the targets.
    """
    if given == REGRESSION:
        return Task(REGRESSION, int(np.prod(targets.shape[1:])))

    def counting() -> Any:
        return task(_task_of, Pass(_count, targets).reduce(runner, "task", _added), given=given)

    work = (store or WorkStore()).get_or_compute(TASK, (fingerprint, given), counting)
    found: Task = runner.fetch(runner.persist_pass("task", work).value)[0]
    return found


def spelled_as(targets: da.Array, classes: Sequence[Sequence[Any]]) -> da.Array:
    """Return the targets with each label spelled as the class that it means.

    `classes` holds those of each output. An output whose classes are not text is left as it is.
    """
    texts = [[str(label) for label in labels if isinstance(label, str)] for labels in classes]
    if not any(texts):
        return targets
    like = np.empty((0, *targets.shape[1:]), object)
    return map_with_starts(partial(_spelled_as, texts), targets, like=like)


def _spelled_as(classes: Sequence[Sequence[str]], _start: int, block: Array) -> Array:
    columns = _outputs(block).astype(object)
    for column, labels, values in zip(columns, classes, _outputs(block), strict=False):
        if labels:
            column[:] = respelled(values, labels)
    return columns.T.reshape(block.shape)


def _outputs(block: Array) -> Array:
    return np.asarray(block).reshape(len(block), int(np.prod(block.shape[1:]))).T


def _count(_start: int, block: Array) -> list[ValueCounts]:
    return list(map(_value_counts, _outputs(block)))


def _value_counts(values: Array) -> ValueCounts:
    from pandas import isna, unique

    if values.dtype.kind == "O":
        values = values[~isna(values)]
        if all(isinstance(value, Real) for value in unique(values)):
            values = values.astype(np.float64)
    if values.dtype.kind in "biuf":
        numbers = values[np.isfinite(values)].astype(np.float64)
        if (numbers != np.floor(numbers)).any():
            return None
        distinct, counts = (part[: MAX_CLASSES + 1] for part in np.unique_counts(numbers))
        return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
    words = composed(as_text(decoded(as_arrow(values)))).drop_null()
    counted = words.value_counts()[: MAX_CLASSES + 1].to_pylist()
    return Counter({entry["values"]: entry["counts"] for entry in counted})


def _added(*parts: list[ValueCounts]) -> list[ValueCounts]:
    return [_sum_of(counts) for counts in zip(*parts, strict=True)]


def _sum_of(parts: Sequence[ValueCounts]) -> ValueCounts:
    total = Counter[Any]()
    for part in parts:
        if part is None:
            return None
        total.update(part)
    # Beyond the limit it matters only that there are too many.
    return Counter(dict(total.most_common(MAX_CLASSES + 1)))


def _task_of(outputs: list[ValueCounts], given: str | None) -> Task:
    numeric = [counts for counts in outputs if not _is_text(counts)]
    name = given or (CLASSIFICATION if all(map(_are_codes, numeric)) else REGRESSION)
    notices: tuple[str, ...] = ()
    most = max((np.inf if counts is None else len(counts) for counts in numeric), default=0)
    if not given and 2 < most <= MAX_GUESSED_CLASSES:
        kind, other = ("a scale", CLASSIFICATION) if name == REGRESSION else ("classes", REGRESSION)
        notices = (
            f"took the target's few whole numbers for {kind}; --task {other} overrules that",
        )
    if name == REGRESSION:
        return Task(name, len(outputs), (), notices)
    classes = tuple(_commonest_spellings(counts) for counts in outputs)
    sizes = (len(labels or counts or ()) for labels, counts in zip(classes, outputs, strict=True))
    return Task(name, sum(int(np.clip(size, 1, MAX_CLASSES)) for size in sizes), classes, notices)


def _is_text(counts: ValueCounts) -> bool:
    return any(isinstance(value, str) for value in counts or ())


def _are_codes(counts: ValueCounts) -> bool:
    if counts is None:
        return False
    distinct = sorted(counts)
    return are_codes(np.array(distinct), np.array([counts[value] for value in distinct]))


def _commonest_spellings(counts: ValueCounts) -> tuple[str, ...]:
    if counts is None or not _is_text(counts):
        return ()
    words = Counter[str]()
    for value, count in counts.items():
        words[value if isinstance(value, str) else str(int(value))] += count
    ranked = sorted(words, key=lambda word: (-words[word], word))
    commonest = dict[str, str]()
    for word, meaning in zip(ranked, meanings(ranked), strict=True):
        commonest.setdefault(meaning, word)
    return tuple(sorted(commonest.values()))
