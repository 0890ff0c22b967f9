"""Numbers as people read them, for messages and reports."""

import math

# Outside these sizes, a number written in full has too many zeros to count.
SMALLEST_IN_FULL, LARGEST_IN_FULL = 1e-6, 1e15


def readable_number(value: float, digits: int = 4) -> str:
    """Return a number with its whole part in full, and decimals up to `digits` significant ones."""
    if not SMALLEST_IN_FULL <= abs(value) < LARGEST_IN_FULL:
        return f"{value + 0:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").removesuffix(".") if decimals else text


def percent(share: float) -> str:
    """Return a share in percent, with enough decimals to tell it from none and from all."""
    distance = 100 * min(abs(share), abs(1 - share))
    decimals = 0 if distance == 0 or distance >= 10 else max(1, -math.floor(math.log10(distance)))
    return f"{100 * share:.{decimals}f}".removesuffix(".0") + "%"
