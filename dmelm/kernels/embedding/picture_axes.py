"""The three axes at most along which an embedding of any dimension is pictured."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array

MAX_AXES = 3


@dataclass(frozen=True)
class PictureAxes:
    """The coordinates themselves or, past three, their principal `directions`.

    `directions` has the shape (n_coordinates, 3), and holds this `share` of the variance.
    """

    n_coordinates: int
    directions: Array | None = None
    share: float = 1.0

    @property
    def titles(self) -> list[str]:
        word = "coordinate" if self.directions is None else "direction"
        return [f"{word} {place + 1}" for place in range(min(self.n_coordinates, MAX_AXES))]

    def __call__(self, coordinates: Array) -> Array:
        return coordinates if self.directions is None else coordinates @ self.directions


def picture_axes(coordinates: Array) -> PictureAxes:
    """Return the axes for a sample of an embedding. Rows with NaN take no part."""
    width = coordinates.shape[1]
    if width <= MAX_AXES:
        return PictureAxes(width)
    placed = coordinates[np.isfinite(coordinates).all(axis=1)].astype(np.float64)
    centred = placed - placed.sum(axis=0) / max(len(placed), 1)
    variances, vectors = np.linalg.eigh(centred.T @ centred)
    directions = vectors[:, ::-1][:, :MAX_AXES]
    # An eigenvector's sign is arbitrary, and the picture should not flip between runs.
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(MAX_AXES)])
    share = variances[-MAX_AXES:].sum() / variances.sum() if variances.any() else 1
    return PictureAxes(width, directions * signs, float(share))
