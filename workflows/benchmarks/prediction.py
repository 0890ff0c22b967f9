"""Accuracy and memory of the regressors and classifiers. Name cases to run only those."""

import os

import dask.array as da
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dmelm

from harness import geometric_mean, peak_memory, public_split, run_cases, timed, workers

REGRESSION_SETS = "abalone airfoil california concrete cpu_act energy kin8nm power_plant protein"
ALPHAS = np.logspace(-6, 3, 19)


def peer(*steps):
    return make_pipeline(StandardScaler(), *steps)


def regression():
    """Test RMSE over the training target's deviation, with the peers at their defaults."""
    models = {
        "ridge": peer(RidgeCV(ALPHAS)),
        "Nystroem": peer(Nystroem(n_components=500, random_state=0), RidgeCV(ALPHAS)),
        "MLP": peer(MLPRegressor(random_state=0)),
        "MLP 2 x 100": peer(MLPRegressor(hidden_layer_sizes=(100, 100), random_state=0)),
        "boosting": peer(HistGradientBoostingRegressor(random_state=0)),
        "ELM": dmelm.ELMRegressor(random_state=0),
        "HFSR": dmelm.HFSRRegressor(random_state=0),
        "LLM": dmelm.LLMRegressor(random_state=0),
    }
    errors, seconds = ({name: [] for name in models} for _ in range(2))
    print("| set |", " | ".join(models), "|")
    for data_name in REGRESSION_SETS.split():
        X, y, X_test, y_test = public_split(data_name)
        y, y_test = ((values - y.mean()) / y.std() for values in (y, y_test))
        for name, model in models.items():
            seconds[name].append(timed(lambda model=model, X=X, y=y: model.fit(X, y))[0])
            errors[name].append(np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)))
        print(
            f"| {data_name} |", " | ".join(f"{values[-1]:.3f}" for values in errors.values()), "|"
        )
    means = {name: geometric_mean(values) for name, values in errors.items()}
    print("| geometric mean |", " | ".join(f"{mean:.3f}" for mean in means.values()), "|")
    print(
        "| seconds in all |", " | ".join(f"{sum(values):.1f}" for values in seconds.values()), "|"
    )
    for ours in ("ELM", "HFSR", "LLM"):
        ratios = (f"{means[ours] / means[name]:.3f} of {name}" for name in list(models)[1:5])
        print(f"  {ours}:", ", ".join(ratios))


def classification():
    """Test accuracy and seconds."""
    for data_name in ("mnist", "letter", "satimage"):
        X, y, X_test, y_test = public_split(data_name)
        models = [dmelm.HFSRClassifier(random_state=0)]
        if data_name != "mnist":
            models += [dmelm.ELMClassifier(random_state=0), dmelm.LLMClassifier(random_state=0)]
            models += [HistGradientBoostingClassifier(random_state=0)]
        for model in models:
            seconds, _ = timed(lambda model=model, X=X, y=y: model.fit(X, y))
            accuracy, chosen = model.score(X_test, y_test), getattr(model, "layers_", "")
            print(
                f"  {data_name}, {type(model).__name__}: {accuracy:.4f}, {seconds:.0f} s {chosen}"
            )


def sinc():
    """RMSE against the clean curve, from 5,000 rows with uniform noise of 0.2."""
    rng = np.random.default_rng(0)
    x, grid = rng.uniform(-10, 10, (5000, 1)), np.linspace(-10, 10, 5000)[:, None]
    y = np.sinc(x / np.pi) + rng.uniform(-0.2, 0.2, x.shape)
    for kind in (dmelm.ELMRegressor, dmelm.HFSRRegressor, dmelm.LLMRegressor):
        residuals = kind(random_state=0).fit(x, y).predict(grid) - np.sinc(grid / np.pi)
        print(f"  {kind.__name__}: {np.sqrt(np.mean(residuals**2)):.4f}")


def out_of_core():
    """10 and 100 million lazy rows x 8 at 256 units, on 2 workers of 1 GB."""
    for n_rows in (10**7, 10**8):
        X = da.random.default_rng(0).standard_normal((n_rows, 8), chunks=(500_000, 8))
        y = da.sin(X[:, 0]) + X[:, 1] * X[:, 2]
        model = dmelm.ELMRegressor(256, random_state=0)
        with workers(2, "1GB") as client, peak_memory() as peaks:
            seconds, _ = timed(lambda model=model, X=X, y=y: model.fit(X, y))
            worker = max(peaks[pid] for pid in client.run(os.getpid).values())
            r2 = model.score(X[: 10**5], y[: 10**5])
        print(f"  {n_rows:,} rows: {seconds:.0f} s, worker peak {worker / 1e6:.0f} MB, R² {r2:.4f}")


if __name__ == "__main__":
    run_cases(regression, classification, sinc, out_of_core)
