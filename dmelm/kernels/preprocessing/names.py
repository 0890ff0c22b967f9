"""Finding a column or an array by the name that a person typed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from unicodedata import normalize

from dmelm.errors import InputError, printable

LISTED_NAMES = 12


def composed_name(name: str) -> str:
    """Return the name with each accented letter as one character. macOS often writes two."""
    return normalize("NFC", name)


def loosely(name: str) -> str:
    """Return the name in Unicode's composed form, without letter case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", composed_name(name)).casefold()


def look_alikes(labels: Sequence[str]) -> list[list[str]]:
    """Return groups that differ only in case, spaces, a last full stop or Unicode form."""
    groups = defaultdict(list)
    for label in labels:
        groups[loosely(normalize("NFKC", label)).removesuffix(".")].append(label)
    return [group for group in groups.values() if len(group) > 1]


def numbered(count: int) -> tuple[str, ...]:
    """Return the names of columns that have no header."""
    return tuple(map(str, range(count)))


def places_of(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return each name's position, or None.

    An exact match comes first, then one in another Unicode form, and then the only name that
    differs in no more than letter case, spaces and underscores.
    """
    exact = {name: place for place, name in enumerate(names)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    composed = {composed_name(name): place for place, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for place, name in enumerate(map(loosely, names)):
        loose[name] = None if name in loose else place
    return [
        exact.get(name, composed.get(composed_name(name), loose.get(loosely(name))))
        for name in wanted
    ]


def require_places(wanted: Sequence[str], names: Sequence[str], role: str) -> list[int]:
    """Return `places_of`, or raise for a missing name. `role` says who asked for it."""
    places = places_of(wanted, names)
    if None in places:
        name = wanted[places.index(None)]
        raise InputError(f"{role} {name!r} is not a column of the input; {hint(name, names)}")
    return [place for place in places if place is not None]


def hint(name: str, names: Sequence[str]) -> str:
    """Return a suggestion of the nearest name, or else a list of the names."""
    nearest = [] if name.isdecimal() else get_close_matches(name, names[:10_000], n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"there are: {listed(names)}"


def listed(names: Sequence[str]) -> str:
    """Return the first few names for a message, with control characters escaped."""
    more = f" and {len(names) - LISTED_NAMES:,} more" if len(names) > LISTED_NAMES else ""
    return printable(", ".join(names[:LISTED_NAMES]) or "none") + more


def made_unique(names: Sequence[str]) -> list[str]:
    """Return the names with "-1", "-2" and so on after each repeat, as AnnData has them."""
    taken, repeats, unique = set(names), dict[str, int](), []
    for name in names:
        candidate = name
        if name in repeats:
            while candidate in taken:
                repeats[name] += 1
                candidate = f"{name}-{repeats[name]}"
            taken.add(candidate)
        repeats.setdefault(name, 0)
        unique.append(candidate)
    return unique
