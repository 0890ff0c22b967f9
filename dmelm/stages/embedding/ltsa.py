"""Exact LTSA of every row: copies, patches on the workers, then one solve."""

from dataclasses import dataclass

import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.limits import check_memory, check_sizes
from dmelm.kernels.embedding.ltsa import align, assemble, unit_coordinates
from dmelm.kernels.embedding.patches import Patches, join_patches
from dmelm.kernels.neighbors import find_copies, signatures
from dmelm.model.embedding import LTSAResult
from dmelm.stages.embedding.patches import patch_tasks, reference_blocks


@dataclass(frozen=True)
class LTSASpec:
    n_components: int
    n_neighbors: int
    balanced: bool
    seed: int


def fit_ltsa(rows: Rows, spec: LTSASpec) -> LTSAResult:
    """Return the exact LTSA of the distinct rows. Copies share their originals' coordinates."""
    check_sizes(rows.n_rows, rows.n_columns, spec.n_components, spec.n_neighbors)
    memory = rows.runner.capacity().memory
    check_memory(rows.n_rows, spec.n_components, spec.n_neighbors, memory)
    array = reference_blocks(rows.array)
    copies = find_copies(np.vstack(Pass(_signatures, array).each(rows.runner, "copies")))
    n_distinct = len(copies.originals)
    check_sizes(n_distinct, rows.n_columns, spec.n_components, spec.n_neighbors, "distinct rows")

    is_original = np.zeros(rows.n_rows, bool)
    is_original[copies.originals] = True
    heights = np.diff(np.searchsorted(copies.originals, np.cumsum([0, *array.chunks[0]])))
    blocks = Pass(_originals, array, shared(is_original)).tasks()
    parts = patch_tasks(
        [block for block, height in zip(blocks, heights, strict=True) if height],
        heights[heights > 0].tolist(),
        rows.n_columns,
        spec.n_neighbors,
        spec.n_components,
    )
    solved = rows.runner.compute("alignment", [task(_unroll, *parts, spec=spec, memory=memory)])[0]
    embedding = solved.embedding[copies.owner]
    return LTSAResult(
        embedding - embedding.mean(axis=0),
        solved.labels[copies.owner],
        solved.eigenvalues,
        solved.residuals,
        rows.n_rows - n_distinct,
    )


def _signatures(_start: int, block: Array) -> Array:
    return signatures(block)


def _originals(start: int, block: Array, is_original: Array) -> Array:
    return np.asarray(block[is_original[start : start + len(block)]])


def _unroll(*parts: Patches, spec: LTSASpec, memory: float) -> LTSAResult:
    patches = join_patches(*parts)
    labels, components = align(
        patches, spec.n_components, balanced=spec.balanced, seed=spec.seed, memory=memory
    )
    by_component = [unit_coordinates(component, spec.n_components) for component in components]
    largest = components[0].eigenpairs
    return LTSAResult(
        assemble(patches, labels, by_component), labels, largest.values, largest.residuals
    )
