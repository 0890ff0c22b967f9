"""The Isomap layout, for data that is curved in itself."""

from scipy.sparse import csgraph

from dmelm.kernels.embedding.candidates import Candidate, Layouts, describe, landmark_patches
from dmelm.kernels.embedding.components import by_size
from dmelm.kernels.embedding.isomap import isomap
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.ltsa import assemble
from dmelm.kernels.embedding.metric_fit import distortion, jacobians
from dmelm.kernels.embedding.patches import patch_graph
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import LandmarkSet
from dmelm.stages.embedding.layouts.base import CANDIDATES, Attempt, Layout


class IsomapLayout(Layout):
    name = "isomap"

    def attempt(self, context: Context, landmarks: LandmarkSet, n_neighbors: int) -> Attempt:
        inputs = (context.prepared, landmarks.work)
        settings = {"n_neighbors": n_neighbors, "n_components": context.plan.n_components}
        return Attempt(landmarks, context.work(CANDIDATES, isomap_layout, *inputs, **settings))

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        return "Laid out by Isomap. Distances approximate the shortest paths through the data."


def isomap_layout(
    prepared: Prepared, landmarks: Landmarks, n_neighbors: int, n_components: int
) -> Layouts:
    """Return one candidate, with each connected component laid out apart."""
    points = landmarks.points
    patches = landmark_patches(landmarks, n_neighbors, n_components)
    labels = by_size(
        csgraph.connected_components(patch_graph(patches.members), connection="weak")[1]
    )
    by_component = [
        isomap(points[labels == label], n_neighbors, n_components)
        for label in range(labels.max() + 1)
    ]
    coordinates = assemble(patches, labels, by_component)
    validation = place(prepared.validation, points, n_components, n_neighbors).of(coordinates)
    error = distortion(jacobians(patches, coordinates))
    candidate = describe(IsomapLayout.name, prepared, landmarks, patches, labels, validation, error)
    return Layouts((candidate,), (coordinates,), labels)
