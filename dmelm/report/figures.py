"""The look that the report's figures share, and how they get into the page."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

INK = "#24527a"
ACCENT = "#b45309"
WIDTH_INCHES = 10
# Users' names and labels are text, never mathematics.
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def png_url(image: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(image).decode("ascii")


def inlined(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Make a function that draws a figure return it as a data URL, in the shared style."""

    @wraps(draw)
    def as_data_url(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        stream = io.BytesIO()
        with mpl.rc_context(STYLE):
            draw(*args, **kwargs).savefig(stream, format="png", dpi=130, bbox_inches="tight")
        return png_url(stream.getvalue())

    return as_data_url


def short_label(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if len(text) <= 30 else text[:29] + "…"
