"""The colours that the charts and the map share. All can be read on a light or a dark page."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL.ImageColor import getrgb
from plotly.colors import qualitative, sequential

from dmelm.kernels.arrays import Array

PLAIN, ACCENT, MISSING = "#3f83bd", "#d9771c", "#9a9a9a"
# Grey is left out, since it stands for gaps and for rows that are not chosen.
FIRST_COLORS = [color.lower() for color in qualitative.D3 if color != "#7F7F7F"] + ["#f2c14e"]
SCALE_STEPS = 128
# The golden angle as a share of a turn. It keeps each hue far from the few before it.
GOLDEN_TURN = 0.381966


def as_rgb(colors: Sequence[str]) -> Array:
    """Return CSS colours as (n, 3) bytes."""
    return np.array([getrgb(color) for color in colors], np.uint8).reshape(-1, 3)


def _as_hex(rgb: Sequence[float]) -> str:
    return "#" + bytes(round(channel) for channel in rgb).hex()


def class_colors(count: int) -> list[str]:
    """Return a different colour for each of `count` classes."""
    if count <= len(FIRST_COLORS):
        return FIRST_COLORS[:count]
    hues, lightness = (0.58 + GOLDEN_TURN * np.arange(count)) % 1, (0.47, 0.64, 0.38)
    shades = (colorsys.hls_to_rgb(hue, lightness[at % 3], 0.68) for at, hue in enumerate(hues))
    return [_as_hex([255 * channel for channel in shade]) for shade in shades]


def scale_colors() -> list[str]:
    """Return the viridis scale from low to high, less its darkest end, which a dark page hides."""
    stops = as_rgb(sequential.Viridis)
    places = np.linspace(0.6, len(stops) - 1, SCALE_STEPS)
    channels = [np.interp(places, np.arange(len(stops)), channel) for channel in stops.T]
    return [_as_hex(rgb) for rgb in zip(*channels, strict=True)]


def scale_limits(values: Array) -> tuple[float, float]:
    """Return the ends of a colour scale, which a few extreme values do not stretch."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not len(finite):
        return 0.0, 1.0
    low, high = np.quantile(finite, [0.005, 0.995])
    if low == high:
        low, high = finite.min(), finite.max()
    return float(low), float(high)


def scaled_rgb(values: Array, low: float, high: float) -> Array:
    """Return each value's colour on the scale from `low` to `high`, as (n, 3) bytes."""
    is_known = np.isfinite(values)
    shares = (np.where(is_known, values, low) - low) / (high - low or 1)
    steps = np.rint(shares.clip(0, 1) * (SCALE_STEPS - 1)).astype(int)
    return as_rgb([*scale_colors(), MISSING])[np.where(is_known, steps, SCALE_STEPS)]
