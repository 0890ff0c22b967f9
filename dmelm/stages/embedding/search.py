"""Choosing a layout: early from the shapes of patches, or else by trying them."""

import logging
from dataclasses import dataclass

from dmelm.kernels.embedding.candidates import Candidate, fidelity, is_isometric
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.layouts.base import MANY_LANDMARKS, Entry, Layout, best_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    """The entry that won, and all candidates that were tried."""

    best: Entry
    candidates: tuple[Candidate, ...]


def lay_out(context: Context) -> Choice:
    """Try the layouts in turn, for as long as another could still win, and choose a candidate."""
    spec, structure = context.spec, context.structure
    log.info(
        "patches hold up to %.0f%% of their variance in %d dimensions, in %d separate groups: %s",
        100 * structure.flat_share, spec.n_components, structure.n_groups,
        "clusters" if structure.is_clustered else "perhaps a sheet",
    )  # fmt: skip
    entries: list[Entry] = []
    for layout in contenders(context):
        if entries and not _could_win(layout, best_of(entries).candidate):
            continue
        if found := layout.search(context):
            log.info("tried %d layouts; the best was %s", len(found), best_of(found).candidate)
        entries += found
    best = best_of(entries)
    reason = (
        "least distorted of the near isometric" if is_isometric(best.candidate) else "most faithful"
    )
    log.info("of %d layouts, the %s is %s", len(entries), reason, best.candidate)
    return Choice(best, tuple(entry.candidate for entry in entries))


def contenders(context: Context) -> list[Layout]:
    """Return the layouts that the settings and the early evidence leave."""
    spec, structure = context.spec, context.structure
    if spec.layout:
        return [LAYOUTS[spec.layout]]
    able = [layout for layout in LAYOUTS.values() if spec.n_components <= layout.max_components]
    for_clusters = [layout for layout in able if not layout.keeps_distances]
    if context.labels is not None or (structure.is_clustered and spec.metric_fit and for_clusters):
        return for_clusters
    return able if spec.metric_fit and (spec.n_landmarks or 0) <= MANY_LANDMARKS else able[:1]


def _could_win(layout: Layout, best: Candidate) -> bool:
    return not is_isometric(best) and (
        layout.keeps_distances or fidelity(best) < -1 / best.n_connected
    )
