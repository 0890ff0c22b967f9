"""The interface of a layout."""

from dataclasses import dataclass
from typing import Protocol

from dmelm.kernels.embedding.candidates import Candidate, Layouts
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import LandmarkSet
from dmelm.stages.embedding.spec import LayoutTraits
from dmelm.storage.work import Stage, Work

CANDIDATES = Stage("layouts", Layouts)


@dataclass(frozen=True)
class Attempt:
    """The work of some `Layouts`, not yet computed, so that a round's attempts run side by side.

    `landmarks` is the set that they lay out, with any index or graph that was built for it.
    """

    landmarks: LandmarkSet
    layouts: Work


class Layout(LayoutTraits, Protocol):
    """A way to give landmarks coordinates. A subclass in `LAYOUTS` is all that a new one needs."""

    def attempt(self, context: Context, landmarks: LandmarkSet, n_neighbors: int) -> Attempt:
        """Return the work that lays these landmarks out."""

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        """Return a sentence for the report on what distances in the picture mean."""
