"""Learning from a sample what each column is, and which columns are no features."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing import values as kinds
from dmelm.kernels.preprocessing.dates import Dates, fit_dates
from dmelm.kernels.preprocessing.imputer import fit_imputer
from dmelm.kernels.preprocessing.labels import labels_of
from dmelm.kernels.preprocessing.names import listed, numbered, require_places
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.model.preprocessing import Categories, Numbers, Rules, mostly_gaps

MAX_CATEGORIES = 100
# Fewer distinct values than this say nothing about being an id.
MIN_ID_VALUES = 20
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^unnamed: 0$|^__index_level_\d+__$)|[a-z]I[dD]$"
)
AN_ID, A_DATE = "an id", "a date or time"


@dataclass(frozen=True)
class Options:
    """What the user said of the columns. No `columns` means all that look like features.

    With `is_typed`, a reader has found the numbers already, so text stays text. With `encodes`,
    dates are features, and ids may yet become some by their targets.
    """

    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    spelling: Spelling = Spelling()  # noqa: RUF009  It is frozen.
    normalize: str | None = None
    is_typed: bool = False
    encodes: bool = False

    def chosen(self, names: Sequence[str]) -> list[int]:
        """Return the places of the columns that may be features."""
        dropped = set(require_places(self.drop, names, "--drop"))
        wanted = require_places(self.columns, names, "--columns") or range(len(names))
        places = [place for place in dict.fromkeys(wanted) if place not in dropped]
        if not places:
            raise InputError("no column is left as a feature")
        return places


def learn_rules(sample: Any, n_rows: int, options: Options) -> Rules:
    """Return the rules for `sample`: a table or array drawn uniformly, in order, from `n_rows`."""
    if isinstance(sample, pa.Table):
        rules, numbers = table_rules(sample, n_rows, options)
        values = rules.numbers_of(0, numbers) if rules.numbers else np.empty((len(sample), 0))
    else:
        if options.categorical:
            raise InputError("--categorical needs a table, and the input is an array")
        places = np.array(options.chosen(numbered(sample.shape[1])))
        rules = Rules(sample.shape[1], places, (), (), (), options.spelling)
        values = rules.numbers_of(0, sample[:, places])
        rules = replace(rules, skips=bool(options.spelling.missing or np.isnan(values).any()))
    if rules.has_vectors:
        rules = replace(rules, skips=not (rules.categories or rules.dates))
    values = values[~mostly_gaps(values)] if rules.skips else values
    if not len(values):
        raise InputError("every sampled row is mostly gaps; is the marker of gaps right?")
    imputer = fit_imputer(np.where(np.isinf(values), np.nan, values))
    return replace(rules, imputer=imputer, normalize=options.normalize)


def require_features(rules: Rules) -> Rules:
    if not rules.width:
        reasons = listed([f"{name!r} is {reason}" for name, reason in rules.left_out])
        raise InputError(f"no column is left as a feature: {reasons}; name some with --columns")
    return rules


def table_rules(sample: Any, n_rows: int, options: Options) -> tuple[Rules, Any]:
    """Return the columns' rules, and the sample's number columns with any stray word as a gap.

    A stray word is reported later, by the pass that knows its row.
    """
    names, columns, spelling = sample.column_names, sample.columns, options.spelling
    labels = set(require_places(options.categorical, names, "--categorical"))
    chosen, are_named = options.chosen(names), bool(options.columns)
    unlabelled = [place for place in chosen if place not in labels]
    for place in () if options.is_typed else unlabelled:
        columns[place] = _with_numbers(columns[place], spelling)
    found: dict[int, Numbers | Categories | Dates | str] = dict.fromkeys(chosen, "")
    for some, values in spelling.numeric_columns([columns[place] for place in unlabelled]):
        own = [unlabelled[at] for at in some]
        judged = _number_rules(values, [names[at] for at in own], n_rows, are_named)
        found |= zip(own, judged, strict=True)
    for place in (place for place in chosen if not found[place]):
        cells, name = columns[place], names[place]
        found[place] = kind = _kind_of(cells, name, spelling, place in labels, are_named)
        if options.encodes and kind == A_DATE:
            found[place] = fit_dates(name, cells, spelling) or "dates that no one layout reads"
    vectors = {place for place, rule in found.items() if getattr(rule, "width", None)}
    if vectors and not options.columns:
        for place in found.keys() - vectors - labels:
            if not isinstance(found[place], str):
                found[place] = "beside a column of vectors"
    numbers = {place: rule for place, rule in found.items() if isinstance(rule, Numbers)}
    categories = tuple(rule for rule in found.values() if isinstance(rule, Categories))
    left_out = tuple((names[place], why) for place, why in found.items() if isinstance(why, str))
    dates = tuple(rule for rule in found.values() if isinstance(rule, Dates))
    places = np.array(list(numbers), int)
    rules = Rules(len(names), places, tuple(numbers.values()), categories, left_out, spelling)
    rules = replace(rules, dates=dates)
    if not (options.encodes and AN_ID in found.values()):
        require_features(rules)
    return rules, pa.table([columns[at] for at in numbers], [names[at] for at in numbers])


def _kind_of(
    cells: Any, name: str, spelling: Spelling, is_label: bool, is_named: bool
) -> Numbers | Categories | str:
    """Return the rule for a column of anything but single numbers, or why it is no feature."""
    kind = cells.type
    if kinds.is_vector(kind):
        width = kinds.vector_width(cells)
        return Numbers(name, width) if width else "empty"
    if pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary()):
        return "neither numbers nor text"
    if pa.types.is_temporal(kind) and not is_label:
        return A_DATE
    words = spelling.words(cells).drop_null()
    if kinds.is_text(kind) and not is_label and _holds_dates(words):
        return A_DATE
    distinct = pc.value_counts(labels_of(cells, spelling).drop_null())
    if not (is_label or is_named) and len(distinct) > max(len(words) / 2, MIN_ID_VALUES):
        return AN_ID
    counts = distinct.to_pylist()
    counts.sort(key=lambda entry: (-entry["counts"], entry["values"]))
    labels = tuple(sorted(entry["values"] for entry in counts[:MAX_CATEGORIES]))
    return Categories(name, labels) if labels else "empty"


def _holds_dates(words: Any) -> bool:
    return bool(2 * kinds.matches(words, kinds.DATE_LIKE).sum() > len(words))


def _with_numbers(cells: Any, spelling: Spelling) -> Any:
    """Return text that holds numbers as floats, and any other column as it is."""
    if not (kinds.is_text(cells.type) and kinds.holds_numbers(spelling.words(cells))):
        return cells
    values, is_stray = spelling.parse(cells)
    # Zeros keep the column in use, so that the pass over it says what is wrong with it.
    return pa.array(np.where(is_stray & np.isnan(values).all(), 0.0, values))


def _number_rules(
    values: Array, names: Sequence[str], n_rows: int, are_named: bool
) -> Iterator[Numbers | str]:
    """Yield the rule for each column, which is a row of `values`, or why it is no feature."""
    shares = np.isnan(values).mean(axis=1).tolist()
    is_whole = (np.nan_to_num(values, posinf=0.5, neginf=0.5) % 1 == 0).all(axis=1)
    for name, own, gaps, may_be_id in zip(names, values, shares, is_whole, strict=True):
        if gaps == 1:
            yield "empty"
        elif may_be_id and not are_named and (ID_NAME.search(name) or _counts_rows(own, n_rows)):
            yield AN_ID
        else:
            yield Numbers(name, None, gaps)


def _counts_rows(values: Array, n_rows: int) -> bool:
    """Return whether a sample in row order could be of 0, 1, 2 ... or 1, 2, 3 ..."""
    is_rising = len(values) >= MIN_ID_VALUES and bool((np.diff(values) > 0).all())
    return is_rising and values[0] >= 0 and values[-1] <= n_rows
