"""Everything that a fitted `ManifoldELM` keeps."""

from dataclasses import dataclass

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.diagnosis import Diagnosis, diagnose
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.embedder import Embedder, select
from dmelm.kernels.embedding.landmarks import n_reserved
from dmelm.kernels.embedding.layouts import Candidate
from dmelm.kernels.embedding.lesson import Lesson
from dmelm.kernels.embedding.members import Member, Recipe
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.surroundings import Surroundings, round_trip_error

MAX_ORIGIN_ROWS = 20_000
ROUND_TRIP_ROWS = 2000


@dataclass(frozen=True)
class Search:
    """How the layout was found. `oddities` are notes on what an exact LTSA set aside."""

    sample_size: int
    dimension: Dimension
    chosen: Candidate
    candidates: tuple[Candidate, ...]
    oddities: tuple[str, ...]


@dataclass(frozen=True)
class Manifold:
    """The maps both ways, the projected landmarks with their coordinates, and the evidence."""

    embedder: Embedder
    surroundings: Surroundings
    inverse_error: float
    landmarks: Array
    landmark_embedding: Array
    search: Search
    recipe: Recipe
    diagnosis: Diagnosis

    @property
    def doubts(self) -> tuple[str, ...]:
        return self.diagnosis.doubts + self.search.oddities

    def rows_at(self, coordinates: Array) -> Array:
        return self.surroundings.rows_at(coordinates + self.embedder.origin)


def complete_manifold(
    prepared: Prepared,
    lesson: Lesson,
    recipe: Recipe,
    surroundings: Surroundings,
    *members: Member,
    search: Search,
    dtype: str,
) -> Manifold:
    ensemble = select(members, dtype)
    origin = ensemble(prepared.points[:MAX_ORIGIN_ROWS]).mean(axis=0)
    reserved = slice(-min(n_reserved(len(prepared.points)), ROUND_TRIP_ROWS), None)
    return Manifold(
        Embedder(prepared.projection, ensemble, origin),
        surroundings,
        round_trip_error(surroundings, prepared, ensemble(prepared.points[reserved]), reserved),
        lesson.landmarks,
        lesson.targets[: lesson.n_landmarks] - origin,
        search,
        recipe,
        diagnose(prepared, ensemble, search.chosen, search.candidates, lesson),
    )
