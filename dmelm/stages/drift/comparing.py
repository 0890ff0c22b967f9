"""Comparing new rows' counts with a model's profile, and saying in words what has changed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.drift.shares import LARGE_DIFFERENCE, Shares, has_grown, least_surprise, surprise
from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.wording import percent, readable_number
from dmelm.model.preprocessing import Rules
from dmelm.model.profile import DATES, LABELS, TEXTS, ColumnProfile, Profile
from dmelm.stages.drift.counting import BlockCounts, Counts

EMPTIED, MOVED, NEW_LABELS = "emptied", "moved", "new_labels"
# A few rows are seldom a fair sample: they tend to be of one customer, or of one day. So gaps are
# judged from this many rows, and values from more.
MIN_ROWS_FOR_GAPS, MIN_ROWS_FOR_VALUES = 20, 50
# Further changes share one notice, which only names their columns.
MAX_NOTICES = 10


@dataclass(frozen=True)
class Change:
    """A change in a column: its `kind`, the `share` of new rows that shows it, and training's."""

    column: str
    kind: str
    share: float
    training_share: float
    text: str


def find_changes(
    rules: Rules, counts: BlockCounts, labels: Sequence[str] = (), absent: Collection[int] = ()
) -> list[Change]:
    """Return the changes, with the largest first.

    Any `labels` name an array's columns. `absent` numbers were filled in, and are passed over.
    """
    profile = rules.profile
    assert profile is not None
    if len(labels) == len(profile.numbers):
        profile = replace(profile, numbers=tuple(labels))
    least = least_surprise(len(profile.numbers) + len(profile.others))
    changes = list(_number_changes(profile, counts[0], least, absent))
    for column, found in zip(profile.others, counts[1:], strict=True):
        changes += _emptied([column.name], column.n_filled, profile.n_rows, found, least)
        unseen = _new_labels(column, found, rules, least)
        # New labels take their rows from the known ones, which needs no notice of its own.
        changes += unseen or _moved(column, found, least)
    return sorted(changes, key=lambda change: -abs(change.share - change.training_share))


def notices_of(changes: Sequence[Change]) -> list[str]:
    notices = [change.text for change in changes[:MAX_NOTICES]]
    if others := dict.fromkeys(repr(change.column) for change in changes[MAX_NOTICES:]):
        notices.append(f"further columns that differ from training: {listed(list(others))}")
    return notices


def _number_changes(
    profile: Profile, found: Counts, least: float, absent: Collection[int]
) -> Iterator[Change]:
    names, skipped = profile.numbers, {profile.numbers[place] for place in absent}
    yield from _emptied(names, profile.n_filled, profile.n_rows, found, least)
    old = Shares(profile.counts, profile.n_filled[:, None])
    new = Shares(found.counts, found.n_filled[:, None])
    for place, edge, is_below in _moved_edges(old, new, least):
        if names[place] not in skipped:
            side = "below" if is_below else "above"
            fact = f"of its values are {side} {readable_number(profile.edges[place, edge], 6)}"
            shares = (
                float(part.counts[place, edge] / part.totals[place, 0]) for part in (old, new)
            )
            yield _movement(names[place], fact, *(one if is_below else 1 - one for one in shares))


def _moved_edges(old: Shares, new: Shares, least: float) -> Iterator[tuple[int, int, bool]]:
    """Yield each moved column's place, its most telling edge, and whether more values are below."""
    is_large = has_grown(old, new) | has_grown(old.rest(), new.rest())
    evidence = np.where(is_large & (new.totals >= MIN_ROWS_FOR_VALUES), surprise(old, new), 0)
    is_below = new.values > old.values
    for place in np.flatnonzero(evidence.max(axis=1, initial=0) >= least).tolist():
        edge = int(evidence[place].argmax())
        yield place, edge, bool(is_below[place, edge])


def _against(share: float) -> str:
    return f"against {percent(share)} in training"


def _called(name: str) -> str:
    return f"column {name!r}" if name.isdecimal() else repr(name)


def _movement(name: str, fact: str, before: float, after: float) -> Change:
    text = (
        f"{_called(name)} has moved: {percent(after)} {fact}, against {percent(before)} in training"
    )
    return Change(name, MOVED, after, before, text)


def _emptied(
    names: Sequence[str], n_filled: Array | int, n_rows: int, found: Counts, least: float
) -> list[Change]:
    if found.n_rows < MIN_ROWS_FOR_GAPS:
        return []
    old = Shares(np.atleast_1d(n_filled), np.array(n_rows)).rest()
    new = Shares(np.atleast_1d(found.n_filled), np.array(found.n_rows)).rest()
    changes = []
    for place in np.flatnonzero(has_grown(old, new) & (surprise(old, new) >= least)).tolist():
        name, before, after = names[place], float(old.values[place]), float(new.values[place])
        text = f"{_called(name)} is empty in {percent(after)} of the rows, {_against(before)}"
        changes.append(Change(name, EMPTIED, after, before, text))
    return changes


def _moved(column: ColumnProfile, found: Counts, least: float) -> list[Change]:
    old = Shares(np.array([column.counts], np.int64), np.array(column.n_filled))
    new = Shares(found.counts[None], np.array(found.n_filled))
    if column.kind == LABELS:
        # Labels come and go, so only a large share of the rows counts, and not a large factor.
        differences = np.abs(new.values - old.values)[0]
        differences[surprise(old, new)[0] < least] = 0
        if found.n_filled < MIN_ROWS_FOR_VALUES or differences.max(initial=0) < LARGE_DIFFERENCE:
            return []
        place = int(differences.argmax())
        shares = (float(part.values[0, place]) for part in (old, new))
        return [_movement(column.name, f"of its labels are {column.labels[place]!r}", *shares)]
    for _, place, is_below in _moved_edges(old, new, least):
        edge, shares = column.edges[place], (float(part.values[0, place]) for part in (old, new))
        if column.kind == TEXTS:
            fact = f"of its texts are {'under' if is_below else 'over'} {edge:,g} characters long"
            return [_movement(column.name, fact, *(one if is_below else 1 - one for one in shares))]
        if column.kind == DATES and is_below:
            day = np.datetime64(int(edge), "s").astype("datetime64[D]")
            return [_movement(column.name, f"of its dates are before {day}", *shares)]
    return []


def _new_labels(column: ColumnProfile, found: Counts, rules: Rules, least: float) -> list[Change]:
    """Return a change if more rows have unseen labels than training's rare labels predict."""
    if not found.n_unseen:
        return []
    means = rules.means
    knows_all = means is not None and not means.is_capped and column.name in means.titles
    n_expected = column.n_rare if knows_all else max(column.n_rare, column.n_unknown)
    old = Shares(np.array(n_expected), np.array(column.n_filled))
    new = Shares(np.array(found.n_unseen), np.array(found.n_filled))
    before, after = float(old.values), float(new.values)
    if column.kind == TEXTS:
        # The vocabulary came from the training texts, so other texts always know it less well.
        is_large = after - before >= LARGE_DIFFERENCE and found.n_filled >= MIN_ROWS_FOR_GAPS
        text = f"has no known word in {percent(after)} of its texts, {_against(before)}"
    else:
        is_large = after - before >= min(LARGE_DIFFERENCE, before, (1 - before) / 2)
        rows = "1 row" if found.n_unseen == 1 else f"{found.n_unseen:,} rows"
        text = f"has unseen labels in {rows}, such as {listed(list(map(repr, found.examples)))}"
        if n_expected:
            text += f": {percent(after)} of them, where {percent(before)} is usual"
    is_news = (column.is_closed and not n_expected) or (is_large and surprise(old, new) >= least)
    return (
        [Change(column.name, NEW_LABELS, after, before, f"{column.name!r} {text}")]
        if is_news
        else []
    )
