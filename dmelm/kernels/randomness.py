"""Randomness keyed to a seed, a purpose and row positions, and never to blocks."""

import zlib

import numpy as np

from dmelm.kernels.arrays import Array, tiles


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return an independent stream for each purpose, such as ``("member", 3)``."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return an independent seed for one purpose."""
    return int(generator(seed, *purpose).integers(2**63))


def member_stretch(seed: int, index: int) -> float:
    """Return a factor for a member's scale, so that members with the same centres differ."""
    return float(2 ** generator(seed, "scale", index).uniform(-0.3, 0.3)) if index else 1.0


def mixed(positions: Array, seed: int | Array) -> Array:
    """Return SplitMix64's output at these positions of its stream."""
    state = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(state ^ (state >> np.uint64(31)))


def uniform_at(positions: Array, seed: int) -> Array:
    """Return one number in [0, 1) for each position, whichever others are asked for."""
    return (mixed(positions, seed) >> np.uint64(11)) * 2.0**-53


def row_hashes(*arrays: Array) -> Array:
    """Return a 64-bit hash of each row's values across the arrays, whatever their types."""
    width = sum(array.shape[1] for array in arrays)
    columns = mixed(np.arange(width), 1)
    hashes = np.empty(len(arrays[0]), np.uint64)
    for span in tiles(len(hashes), 8 * width):
        values = np.hstack([array[span] for array in arrays], dtype=np.float64)
        hashes[span] = mixed(values.view(np.uint64), columns).sum(axis=1)
    return hashes


def held_out(positions: Array, fraction: float, seed: int) -> Array:
    """Return which of these row positions belong to the held-out fold."""
    return uniform_at(positions, derive_seed(seed, "fold")) < fraction


def sample_positions(n_rows: int, size: int, seed: int) -> Array:
    """Return sorted positions of a uniform sample without replacement, or of all rows."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(generator(seed, "sample").choice(n_rows, size, replace=False))
