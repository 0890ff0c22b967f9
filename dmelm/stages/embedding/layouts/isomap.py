"""The Isomap layout, for data that is curved in itself."""

from dask.delayed import Delayed
from scipy.sparse import csgraph

from dmelm.engine.running import task
from dmelm.kernels.embedding.candidates import Candidate, Layouts, describe, landmark_patches
from dmelm.kernels.embedding.components import by_size
from dmelm.kernels.embedding.isomap import isomap
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.ltsa import assemble
from dmelm.kernels.embedding.metric_fit import distortion, jacobians
from dmelm.kernels.embedding.patches import patch_graph
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.layouts.base import Entry, Layout, grid_search


class IsomapLayout(Layout):
    name = "isomap"

    def search(self, context: Context) -> list[Entry]:
        return grid_search(context, self.name, _trial)

    def caption(self, chosen: Candidate, metric_fit: bool) -> str:
        return "Laid out by Isomap. Distances approximate the shortest paths through the data."


def _trial(context: Context, plan: LandmarkPlan, n_neighbors: int) -> Delayed:
    inputs, m = (context.prepared.value, context.landmarks[plan].value), context.spec.n_components
    return task(isomap_layout, *inputs, n_neighbors=n_neighbors, n_components=m)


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
