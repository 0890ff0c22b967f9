"""The bottom eigenvectors of an alignment matrix, with the evidence that they are right."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh, splu

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator

# ARPACK needs a matrix much larger than its basis, and a dense solve of this size is instant.
MAX_DENSE_ROWS = 100
# Far enough above rounding to keep the pivots positive, in a matrix whose norm is about one.
SHIFT = 1e-13
MAX_RESIDUAL = 1e-6
# Lanczos does not converge on a graph much deeper than this.
MAX_ITERATED_DEPTH = 60


class UnsolvedError(InputError):
    """No solver gave eigenpairs that pass the residual check."""


@dataclass(frozen=True)
class Eigenpairs:
    """Solutions of ``Phi v = lambda D v``, least first. Residuals are relative to the norm."""

    values: Array
    vectors: Array
    residuals: Array


@dataclass(frozen=True)
class GraphShape:
    """Levels of a breadth-first search from the graph's rim: how many, and the widest."""

    depth: int
    width: int


def bottom_eigenpairs(
    phi: sparse.csr_array,
    masses: Array,
    count: int,
    shape: GraphShape,
    seed: int,
    memory: float = np.inf,
) -> Eigenpairs:
    """Return the `count` least eigenpairs of a connected `phi`, D-orthogonal to the constant.

    No solver is used that needs more than `memory` bytes, and to save them `phi` is overwritten.
    """
    roots = np.sqrt(masses)
    norm = float((phi.diagonal() / masses).max()) or 1.0
    matrix = phi
    matrix.data /= np.repeat(norm * roots, np.diff(matrix.indptr))
    matrix.data /= roots[matrix.indices]
    constant = (roots / np.linalg.norm(roots))[:, None]
    for solver in _solvers(matrix, count, shape, memory):
        with suppress(ArpackError):
            basis = solver(matrix, constant, count, generator(seed, "eigensolver"))
            values, rotation = np.linalg.eigh(basis.T @ (matrix @ basis))
            vectors = basis @ rotation[:, :count]
            values = values[:count]
            residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
            if residuals.max() <= MAX_RESIDUAL:
                return Eigenpairs(values * norm, vectors / roots[:, None], residuals)
    raise UnsolvedError("the alignment's eigenvectors did not converge; try more neighbours")


Solver = Callable[[sparse.csr_array, Array, int, np.random.Generator], Array]


def _solvers(
    matrix: sparse.csr_array, count: int, shape: GraphShape, memory: float
) -> list[Solver]:
    """Return the eigensolvers that suit the matrix, cheapest first."""
    if matrix.shape[0] <= max(MAX_DENSE_ROWS, 4 * count):
        return [_dense]
    # The factor ends in a dense block as wide as a cut through the graph, while Lanczos needs
    # about as many steps as the square of the graph's depth.
    factoring = float(shape.width) ** 3
    iterating = 20.0 * matrix.nnz * (shape.depth**2 + 20)
    needed = factor_bytes(matrix.shape[0], matrix.nnz, shape.width)
    if needed <= memory:
        return [_by_factoring] if factoring < iterating else [_by_iterating, _by_factoring]
    if shape.depth <= MAX_ITERATED_DEPTH:
        return [_by_iterating]
    raise too_large(matrix.shape[0], needed, memory)


def factor_bytes(n_rows: int, n_entries: float, width: float) -> float:
    """Return a solve's peak bytes: the matrix's copies, a sheet's fill, and a last dense block."""
    return float(n_entries * (60 + 6 * np.log2(n_rows)) + 24 * width**2)


def too_large(n_rows: int, needed: float, memory: float) -> InputError:
    """Return the error for an exact LTSA that needs more bytes than a worker has."""
    return InputError(
        f"exact LTSA of {n_rows:,} rows needs about {needed / 1e9:.1f} GB in one task, and "
        f"{memory / 1e9:.1f} GB is at hand; give a worker more memory, or use landmarks"
    )


def _dense(matrix: sparse.csr_array, constant: Array, count: int, _: np.random.Generator) -> Array:
    dense = matrix.toarray()
    lifted = dense + (np.abs(dense).sum(axis=1).max() + 1) * constant @ constant.T
    return np.asarray(np.linalg.eigh(lifted)[1][:, :count])


def _by_factoring(
    matrix: sparse.csr_array, constant: Array, count: int, rng: np.random.Generator
) -> Array:
    # A symmetric matrix is its own transpose, which is in SuperLU's format with no copy.
    shifted = (matrix + SHIFT * sparse.eye_array(matrix.shape[0], format="csr")).T
    # SuperLU treats the matrix as positive definite only with all three options.
    factor = splu(
        shifted, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )

    return _largest(factor.solve, constant, count, rng, width=2 * count + 4, tolerance=1e-8)


def _by_iterating(
    matrix: sparse.csr_array, constant: Array, count: int, rng: np.random.Generator
) -> Array:
    def flipped(vector: Array) -> Array:
        return np.asarray(vector - matrix @ vector)

    # Lanczos finds a repeated eigenvalue once, so search again with those found deflated.
    width = 2 * count + 30
    basis = _largest(flipped, constant, count, rng, width, tolerance=1e-8)
    for _ in range(count):
        worst = np.sort(np.einsum("ij,ij->j", basis, matrix @ basis))[count - 1]
        further = _largest(flipped, np.hstack([constant, basis]), 1, rng, width, tolerance=1e-7)
        if (further.T @ (matrix @ further)).item() > worst - 1e-9:
            break
        basis = np.hstack([basis, further])
    return basis


def _largest(
    operator: Callable[[Array], Array],
    known: Array,
    count: int,
    rng: np.random.Generator,
    width: int,
    tolerance: float,
) -> Array:
    """Return an orthonormal basis of the operator's top eigenvectors orthogonal to `known`."""
    size = len(known)

    def deflated(vectors: Array) -> Array:
        return np.asarray(vectors - known @ (known.T @ vectors))

    projected = LinearOperator(
        (size, size), lambda vector: deflated(operator(deflated(vector))), dtype=np.float64
    )
    start = deflated(rng.standard_normal(size))
    vectors = eigsh(
        projected, count, which="LA", v0=start, ncv=width, tol=tolerance, maxiter=300, rng=rng
    )[1]
    return np.asarray(np.linalg.qr(deflated(vectors))[0])
