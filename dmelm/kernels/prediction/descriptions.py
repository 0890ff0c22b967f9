"""Frozen descriptions of layers, as users write them."""

from dataclasses import dataclass

AUTO = "auto"


@dataclass(frozen=True)
class RandomLayer:
    """A layer of random units, ``g(scale * (X W + b))``. Whatever is "auto" is tuned.

    Parameters
    ----------
    n_hidden : int or "auto"
    activation : {"auto", "tanh", "sigmoid", "relu", "sine", "hardlim", "gaussian", "multiquadric"}
    scale : float or "auto"
        About the standard deviation of a unit's input. Larger is sharper.
    weights : {"auto", "random", "pairs"}
        Directions at random, or along the differences of pairs of training rows.
    """

    n_hidden: int | str = AUTO
    activation: str = AUTO
    scale: float | str = AUTO
    weights: str = AUTO


@dataclass(frozen=True)
class KernelLayer:
    """A layer of kernels to exemplars drawn from the training rows. Whatever is "auto" is tuned.

    Parameters
    ----------
    n_hidden : int or "auto"
        At most the number of distinct rows.
    kernel : str
        "auto", "gaussian", "laplace", "polynomial", "sigmoid", "multiquadric",
        "inverse_multiquadric" or "thin_plate".
    scale : float or "auto"
        At 1, two typical rows are about one kernel length apart. Larger is sharper.
    """

    n_hidden: int | str = AUTO
    kernel: str = AUTO
    scale: float | str = AUTO


Layer = RandomLayer | KernelLayer
