"""Named axes, and matching the labels along two of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import composed_name, listed


@dataclass(frozen=True)
class Axis:
    """An axis of an array. Its name or its labels may be empty, which matches any."""

    name: str
    labels: tuple[str, ...] = ()


def label_places(wanted: Sequence[str], found: Sequence[str], may_add: bool) -> list[int]:
    """Return where `found` has each wanted label, in either Unicode form, or raise if it cannot."""
    wanted, found = list(map(composed_name, wanted)), list(map(composed_name, found))
    places = {label: place for place, label in enumerate(found)}
    in_wanted, in_found = Counter(wanted), Counter(found)
    faults = {
        "lacks": [label for label in in_wanted if label not in places],
        "adds": [] if may_add else [label for label in in_found if label not in in_wanted],
        "repeats": [label for label in in_wanted if max(in_wanted[label], in_found[label]) > 1],
    }
    if phrases := [f"{fault} {listed(labels)}" for fault, labels in faults.items() if labels]:
        raise InputError("; it ".join(phrases))
    return [places[label] for label in wanted]
