"""Pictures of why to believe an embedding: distortion, dimension, trust and the rows themselves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.report.figures import ACCENT, INK, WIDTH_INCHES, inlined

SHOWN_COMPONENTS = 14
THUMBNAILS_ACROSS = 18


def _plane(coordinates: Array, most_height: float) -> tuple[Figure, Axes, Array, bool]:
    """Return a figure and axes for two coordinates, the points, and whether it is to scale."""
    points = np.column_stack([coordinates, np.zeros(len(coordinates))])[:, :2]
    sides = np.ptp(points, axis=0)
    is_to_scale = bool(sides.min() > sides.max() / 20)
    height = WIDTH_INCHES * np.clip(sides[1] / (sides[0] or 1), 0.25, most_height)
    figure = Figure((WIDTH_INCHES, height), layout="compressed")
    axes = figure.subplots()
    axes.set(xlabel="coordinate 1", ylabel="coordinate 2" * (coordinates.shape[1] > 1))
    axes.set_aspect("equal" if is_to_scale else "auto")
    return figure, axes, points, is_to_scale


@inlined
def distortion_picture(coordinates: Array, distortions: Array) -> Figure:
    figure, axes, points, _ = _plane(coordinates, most_height=0.4)
    # The floor keeps a flat sheet's rounding from looking like trouble.
    most = max(float(np.quantile(distortions, 0.98)), 0.2)
    size = np.clip(20_000 / len(points), 5, 24)
    x, y = points.T
    dots = axes.scatter(x, y, size, distortions, cmap="magma_r", vmin=-most / 10, vmax=most)
    figure.colorbar(
        dots, label="local distortion", boundaries=np.linspace(0, most, 100), format="%.2f"
    )
    return figure


@inlined
def evidence_picture(trusts: Array, dimension: Dimension) -> Figure:
    figure = Figure((WIDTH_INCHES, 3), layout="constrained")
    spectra, trust = figure.subplots(1, 2)
    for count, spectrum in zip(dimension.landmark_counts, dimension.spectra, strict=True):
        shares = np.maximum(spectrum[: max(SHOWN_COMPONENTS, dimension.estimate + 2)], 1e-4)
        spectra.plot(
            np.arange(1, len(shares) + 1), np.log10(shares), "o-", ms=3, label=f"{count:,}"
        )
    spectra.axvline(dimension.estimate + 0.5, color=ACCENT, linestyle="--", linewidth=1)
    spectra.set(
        xlabel="principal component of a patch", ylabel="log10 of its share of the variance"
    )
    spectra.xaxis.set_major_locator(MaxNLocator(integer=True))
    spectra.legend(title="landmarks", frameon=False)
    trust.hist(trusts, bins=20, range=(0, 1), color=INK, rwidth=0.9)
    trust.set(xlabel="trust", ylabel="sampled rows")
    return figure


@inlined
def thumbnail_picture(coordinates: Array, rows: Array, shape: tuple[int, ...]) -> Figure:
    figure, axes, points, is_to_scale = _plane(coordinates, most_height=0.8)
    sides = np.ptp(points, axis=0)
    cell = sides.max() / THUMBNAILS_ACROSS * np.array([shape[1], shape[0]]) / max(shape[:2])
    if not is_to_scale:
        cell[1] = (sides[1] or 1) / 4
    places = (points - points.min(axis=0)) / cell
    cells = places.round()
    nearest_first = np.argsort(np.abs(places - cells).sum(axis=1), kind="stable")
    low, high = np.quantile(rows.astype(np.float32), [0.001, 0.999])
    for row in nearest_first[np.unique(cells[nearest_first], axis=0, return_index=True)[1]]:
        image = np.clip((rows[row].reshape(shape) - low) / (high - low or 1), 0, 1)
        (left, bottom), (right, top) = (
            points.min(axis=0) + (cells[row] + side) * cell for side in (-0.47, 0.47)
        )
        axes.imshow(
            image,
            cmap="gray",
            vmin=0,
            vmax=1,
            extent=(left, right, bottom, top),
            aspect=axes.get_aspect(),
        )
    limits = np.column_stack([points.min(axis=0) - cell, points.max(axis=0) + cell])
    axes.set(xlim=limits[0], ylim=limits[1])
    return figure
