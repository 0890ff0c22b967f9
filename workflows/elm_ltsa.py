"""ELM-LTSA as in Wang et al. (2016): recognise held-out images by their place on the manifold.

LTSA alone has no map, so each batch of new images means embedding all images again. The ELM
learns the map once. The images are scikit-learn's 8 x 8 digits.
"""

import time
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from dmelm import LTSA, ManifoldELM

SHAPE = {"n_components": 12, "n_neighbors": 60, "random_state": 0}


def main() -> dict[str, float]:
    known, new, labels, truth = train_test_split(*load_digits(return_X_y=True), random_state=0)
    paper = ManifoldELM(n_landmarks="all", layout="ltsa", metric_fit=False, **SHAPE)
    by_elm = paper.fit_transform(known)
    accuracies = {}

    def report(name: str, started: float, old_places: np.ndarray, new_places: np.ndarray) -> None:
        seconds = time.perf_counter() - started
        accuracies[name] = KNeighborsClassifier().fit(old_places, labels).score(new_places, truth)
        print(f"{name:<9} {accuracies[name]:.1%} of {len(new)} right, placed in {seconds:.3f} s")

    report("ELM-LTSA", time.perf_counter(), by_elm, paper.transform(new))
    report(
        "LTSA",
        time.perf_counter(),
        *np.split(LTSA(**SHAPE).fit_transform(np.vstack([known, new])), [len(known)]),
    )
    return accuracies


if __name__ == "__main__":
    # Digits are clusters and no one sheet, which dmelm would point out.
    warnings.simplefilter("ignore", UserWarning)
    main()
