"""Starting from an earlier map, and laying the chosen layout onto it."""

from dataclasses import replace
from functools import partial

import numpy as np

from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.alignment import aligned, aligned_in_pieces
from dmelm.kernels.embedding.candidates import LaidOut
from dmelm.model.earlier import EarlierMap
from dmelm.stages.embedding.context import Context
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, Work

EARLIER = Stage("earlier", np.ndarray)


def earlier_places(context: Context, landmarks: Work) -> Work:
    """Return the finished coordinates that the map of `init` gives these `Landmarks`."""
    earlier = context.spec.init
    assert earlier is not None
    inputs = (context.prepared.value.projection, landmarks.value.points)
    build = partial(task, EarlierMap.places, shared(earlier), *inputs)
    depends_on = (context.prepared.key, landmarks.key, digest(earlier))
    return context.finish("init", context.store.get_or_compute(EARLIER, depends_on, build))


def moved_onto_earlier(context: Context, landmarks: Work, layout: Work) -> Work:
    """Return the work of the `LaidOut` landmarks, moved rigidly to where `init` has them."""
    target = earlier_places(context, landmarks)
    return Work(digest([layout.key, target.key]), task(_moved, layout.value, target.value))


def _moved(layout: LaidOut, target: Array) -> LaidOut:
    if layout.candidate.keeps_distances:
        coordinates = aligned_in_pieces(layout.coordinates, target, layout.labels)
    else:
        coordinates = aligned(layout.coordinates, target, rescale=True)
    return replace(layout, coordinates=coordinates)
