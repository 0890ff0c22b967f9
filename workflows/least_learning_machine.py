"""The comparison of Wang et al. (2014) on Friedman's first regression problem.

Plain against centred ELM, HFSR, least learning machines of depth 1 to 3, and back-propagation.
"""

import time

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dmelm import ELMRegressor, HFSRRegressor, KernelLayer, LLMRegressor, RandomLayer

UNITS = 200
TEXTBOOK = {"activation": "sigmoid", "weights": "random", "direct_links": False, "relevance": 0}


def models() -> dict:
    stacks = {depth: [*[RandomLayer(64)] * (depth - 1), KernelLayer(UNITS)] for depth in (1, 2, 3)}
    backprop = MLPRegressor(
        hidden_layer_sizes=(100, 100), early_stopping=True, max_iter=500, random_state=0
    )
    return {
        "plain ELM": ELMRegressor(UNITS, center=False, alpha=0, random_state=0, **TEXTBOOK),
        "Centered-ELM": ELMRegressor(UNITS, random_state=0, **TEXTBOOK),
        "HFSR": HFSRRegressor(UNITS, random_state=0),
        **{
            f"LLM, depth {depth}": LLMRegressor(own, random_state=0)
            for depth, own in stacks.items()
        },
        "back-propagation": make_pipeline(StandardScaler(), backprop),
    }


def main() -> dict[str, float]:
    X, y = make_friedman1(2000, noise=1.0, random_state=0)
    fresh, truth = make_friedman1(2000, noise=0.0, random_state=1)
    errors = {}
    print(f"{'':<18}{'RMS error':>10}{'seconds':>9}")
    for name, model in models().items():
        started = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - started
        errors[name] = float(np.sqrt(np.mean((model.predict(fresh) - truth) ** 2)))
        print(f"{name:<18}{errors[name]:>10.3f}{seconds:>9.2f}")
    return errors


if __name__ == "__main__":
    main()
