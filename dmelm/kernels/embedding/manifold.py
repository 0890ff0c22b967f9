"""Everything that a fitted `ManifoldELM` keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.diagnosis import Diagnosis, diagnose
from dmelm.kernels.embedding.embedder import Embedder, select
from dmelm.kernels.embedding.layouts import Candidate
from dmelm.kernels.embedding.lesson import Lesson
from dmelm.kernels.embedding.members import Member, Recipe
from dmelm.kernels.embedding.preparation import Prepared

MAX_ORIGIN_ROWS = 20_000


@dataclass(frozen=True)
class Manifold:
    """The map, the projected landmarks with their coordinates, and how they were chosen."""

    embedder: Embedder
    landmarks: Array
    landmark_embedding: Array
    sample_size: int
    chosen: Candidate
    candidates: tuple[Candidate, ...]
    recipe: Recipe
    diagnosis: Diagnosis


def complete_manifold(
    prepared: Prepared,
    lesson: Lesson,
    recipe: Recipe,
    *members: Member,
    candidates: Sequence[Candidate],
    chosen: Candidate,
    sample_size: int,
    dtype: str,
) -> Manifold:
    ensemble = select(members, dtype)
    origin = ensemble(prepared.points[:MAX_ORIGIN_ROWS]).mean(axis=0)
    return Manifold(
        Embedder(prepared.projection, ensemble, origin),
        lesson.landmarks,
        lesson.targets[: lesson.n_landmarks] - origin,
        sample_size,
        chosen,
        tuple(candidates),
        recipe,
        diagnose(prepared, ensemble, chosen, candidates, lesson.piece_shares),
    )
