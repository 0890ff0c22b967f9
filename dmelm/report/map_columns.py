"""A drawn column as the reader meets it: as classes, numbers, times or free text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from natsort import index_natsorted

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.strata import NO_NUMBER, label_codes
from dmelm.kernels.preprocessing.date_layouts import (
    extreme_dates,
    find_layout,
    is_layout_of,
    parse_seconds,
)
from dmelm.kernels.preprocessing.dates import DAY
from dmelm.kernels.preprocessing.numerals import DATE_LIKE, holds_numbers
from dmelm.kernels.preprocessing.values import Spelling, matches
from dmelm.report.colors import MISSING, class_colors, scale_limits
from dmelm.report.contrasts import Contrast

# JavaScript's numbers hold whole ones up to this.
MAX_EXACT = 2**53
# Whole numbers in more classes than this are first shown on a scale.
FEW_CLASSES = 100


@dataclass(frozen=True)
class ColumnSpelling:
    """How a column's text is written, and the `order` of its labels if it declares one."""

    order: Sequence[str] = ()
    spelling: Spelling = field(default_factory=Spelling)
    date_format: str | None = None


@dataclass(frozen=True)
class MapClasses:
    """A column's classes in the order that they are listed in, and each drawn row's code."""

    labels: list[str]
    sizes: list[int]
    codes: Array
    contrasts: list[list[Contrast] | None] | None

    @property
    def colors(self) -> list[str]:
        colors = iter(class_colors(sum(map(bool, self.labels))))
        return [next(colors) if label else MISSING for label in self.labels]


@dataclass(frozen=True)
class MapColumn:
    """The drawn rows of a column. It has `classes`, `numbers` or `texts`, or several of them.

    With `is_time`, the numbers are seconds since 1970. A gap among them is NaN.
    """

    name: str
    classes: MapClasses | None = None
    numbers: Array | None = None
    texts: list[str] | None = None
    is_time: bool = False
    prefers_scale: bool = True

    @property
    def can_color(self) -> bool:
        return self.classes is not None or self.numbers is not None

    @property
    def scale(self) -> tuple[tuple[float, float], tuple[str, str]]:
        """The two ends of its colour scale, as numbers and as text."""
        assert self.numbers is not None
        low, high = limits = scale_limits(self.numbers)
        if not self.is_time:
            return limits, (f"{float(f'{low:.4g}'):,.10g}", f"{float(f'{high:.4g}'):,.10g}")
        first, last = (str(np.datetime64(round(end), "s")).replace("T", " ") for end in limits)
        if 0 <= low <= high < DAY:
            return limits, (first[-8:], last[-8:])
        return limits, (first, last) if high - low < 3 * DAY else (first[:-9], last[:-9])


def map_column(
    name: str,
    values: Array,
    sizes: Any,
    written: ColumnSpelling,
    contrasts: list[list[Contrast] | None] | None = None,
) -> MapColumn:
    """Return a column of a `Drawing`. `sizes` and `contrasts` are its classes', if it has any."""
    if sizes is None:
        return _unclassed(name, values, written)
    labels = sizes.index.to_numpy()
    distinct = _unclassed(name, labels, written)
    texts = distinct.texts or ["" if label == NO_NUMBER else f"{label:.0f}" for label in labels]
    if written.order:
        places = {label: place for place, label in enumerate(written.order)}
        order = np.argsort([places.get(text, len(places)) for text in texts], kind="stable")
    elif distinct.numbers is not None:
        order = np.argsort(distinct.numbers, kind="stable")
    else:
        order = np.array(index_natsorted(texts))
    codes = label_codes(values, labels[order])
    listed = None if contrasts is None else [contrasts[place] for place in order]
    classes = MapClasses([texts[at] for at in order], sizes.iloc[order].tolist(), codes, listed)
    if distinct.numbers is None:
        return MapColumn(name, classes, prefers_scale=False)
    is_quantity = distinct.is_time or len(labels) > FEW_CLASSES or (distinct.numbers % 1 > 0).any()
    return replace(
        distinct,
        classes=classes,
        numbers=distinct.numbers[order][codes],
        texts=None,
        prefers_scale=bool(is_quantity) and not written.order,
    )


def _unclassed(name: str, values: Array, written: ColumnSpelling) -> MapColumn:
    if values.dtype.kind == "f":
        return MapColumn(name, numbers=np.where(np.isfinite(values), values, np.nan))
    if values.dtype.kind in "iu" and max(-int(values.min()), int(values.max())) <= MAX_EXACT:
        return MapColumn(name, numbers=values.astype(np.float64))
    texts = list(map(str, values.tolist()))
    if values.dtype.kind == "b":
        return MapColumn(name, texts=texts)
    # Arrow refuses the lone surrogates that stand for undecodable bytes.
    cells = pa.array([text.encode(errors="replace") for text in texts], pa.string())
    words = written.spelling.words(cells)
    if (seconds := _seconds(name, words, written.date_format)) is not None:
        return MapColumn(name, numbers=seconds, texts=_without_idle_zeros(texts), is_time=True)
    numbers = written.spelling.parse(words)[0] if holds_numbers(words) else None
    return MapColumn(name, numbers=numbers, texts=texts)


def _seconds(name: str, words: Any, date_format: str | None) -> Array | None:
    """Return Arrow text as seconds since 1970, or None unless it is dates with one meaning."""
    known = words.drop_null()
    if not len(known) or not (date_format or matches(known, DATE_LIKE).all()):
        return None
    extremes = extreme_dates(known)
    if date_format and is_layout_of(date_format, extremes):
        return parse_seconds(words, date_format)
    with suppress(InputError):
        if matches(known, DATE_LIKE).all() and (layout := find_layout(name, extremes)):
            return parse_seconds(words, layout)
    return None


def _without_idle_zeros(texts: list[str]) -> list[str]:
    """Return dates without the midnight, or the fraction of a second, that all of them end in."""
    for zeros in (re.compile(r"[T ]00:00:00(\.0+)?$"), re.compile(r"(?<=:\d\d)\.0+$")):
        if all(zeros.search(text) for text in texts if text):
            return [zeros.sub("", text) for text in texts]
    return texts
