"""HFSR with its local experts, beside tuned LightGBM. Name cases to run only those."""

import os
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import zarr

import dmelm

from harness import (
    geometric_mean,
    peak_memory,
    public_split,
    run_cases,
    shuffled_split,
    timed,
    workers,
)

SMALL_SETS = "abalone airfoil california concrete cpu_act energy kin8nm kin40k power_plant protein"
ARM_NOISE = 0.05


def reach(angles):
    """The distance from (1, 1) of the tip of an arm with links of length 1."""
    turns = np.cumsum(angles, axis=1)
    return np.hypot(np.cos(turns).sum(axis=1) - 1, np.sin(turns).sum(axis=1) - 1)


def arm(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-1.6, 1.6, (n_rows, 8))
    return angles, reach(angles) + rng.normal(0, ARM_NOISE, n_rows)


def terrain():
    from matplotlib.cbook import get_sample_data

    heights = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    return np.indices(heights.shape).reshape(2, -1).T.astype(float), heights.ravel().astype(float)


def split_of(name):
    made = {"terrain": terrain, "arm": lambda: arm(900_000)}
    return shuffled_split(*made[name]()) if name in made else public_split(name)


def tuned_lightgbm(X, y):
    """127 leaves and up to 1,000 trees, stopped after 30 without gain on a tenth of the rows."""
    import lightgbm

    cut = len(X) // 10
    model = lightgbm.LGBMRegressor(num_leaves=127, n_estimators=1000, verbose=-1)
    stopping = [lightgbm.early_stopping(30, verbose=False)]
    return model.fit(X[cut:], y[cut:], eval_set=[(X[:cut], y[:cut])], callbacks=stopping)


def hfsr(X, y, seed=0):
    return dmelm.HFSRRegressor(random_state=seed).fit(X, y)


def error_of(predicted, truth, y):
    return np.sqrt(np.mean((predicted - truth) ** 2)) / np.std(y)


def raced(fit, X, y, X_test, y_test):
    """The model, its error, and the seconds of fitting and predicting."""
    fitting, model = timed(lambda: fit(X, y))
    predicting, predicted = timed(lambda: model.predict(X_test))
    return model, error_of(predicted, y_test, y), fitting + predicting


def covered(model, X, y):
    lower, upper = model.predict_interval(X, 0.9).T
    return (lower <= y) & (y <= upper)


def boosting():
    """Test RMSE over the target's deviation, seconds, and the cover of 90% intervals."""
    print("| set | HFSR | seconds | LightGBM | seconds | cover |")
    ratios = []
    for name in ("california", "protein", "kin40k", "terrain", "arm"):
        data = split_of(name)
        (model, ours, seconds), (_, theirs, their_seconds) = (
            raced(fit, *data) for fit in (hfsr, tuned_lightgbm)
        )
        ratios.append(seconds / their_seconds)
        cover = covered(model, *data[2:]).mean()
        figures = f"{ours:.3f} | {seconds:.1f} | {theirs:.3f} | {their_seconds:.1f} | {cover:.1%}"
        print(f"| {name} | {figures} |", flush=True)
    print(f"  {geometric_mean(ratios):.2f} times LightGBM's time, in the geometric mean")


def seeds():
    """The least and the greatest test error of eight seeds."""
    for name in (*SMALL_SETS.split(), "letter", "satimage"):
        X, y, X_test, y_test = public_split(name)
        if name in SMALL_SETS:
            errors = [error_of(hfsr(X, y, seed).predict(X_test), y_test, y) for seed in range(8)]
        else:
            models = (dmelm.HFSRClassifier(random_state=seed).fit(X, y) for seed in range(8))
            errors = [1 - model.score(X_test, y_test) for model in models]
        best, worst = min(errors), max(errors)
        print(f"  {name}: {best:.4f} to {worst:.4f}, {worst / best - 1:.1%} apart", flush=True)


def uneven_noise():
    """The cover of 90% intervals, in all and by thirds, where the noise grows tenfold."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1.6, 1.6, (60_000, 4))
    noise = 0.05 * 10 ** (X[:, 3] / 3.2 + 0.5)
    X, y, X_test, y_test = shuffled_split(X, reach(X[:, :3]) + rng.normal(0, noise))
    is_held = covered(hfsr(X, y), X_test, y_test)[np.argsort(X_test[:, 3])]
    thirds = ", ".join(f"{third.mean():.1%}" for third in np.array_split(is_held, 3))
    print(f"  {is_held.mean():.1%}; from quiet to noisy {thirds}")


def learning_curve():
    """The arm's error against its noiseless target, and seconds, as rows are added in memory."""
    fresh = arm(50_000, seed=1)[0]
    print("| rows | HFSR | seconds | LightGBM | seconds |")
    for n_rows in (10**4, 10**5, 10**6):
        data = (*arm(n_rows), fresh, reach(fresh))
        figures = ("{1:.4f} | {2:.0f}".format(*raced(fit, *data)) for fit in (hfsr, tuned_lightgbm))
        print(f"| {n_rows:,} |", " | ".join(figures), "|", flush=True)


def ten_million():
    """The learning curve's last step, from zarr on 2 workers of 2 GB."""
    fresh, height = arm(50_000, seed=1)[0], 250_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "arm.zarr"
        rows = zarr.create_array(path, shape=(10**7, 9), chunks=(height, 9), dtype="f4")
        for block in range(10**7 // height):
            rows.blocks[block] = np.column_stack(arm(height, seed=2 + block))
        lazy, y = da.from_zarr(rows), rows.blocks[0][:, 8]
        with workers(2, "2GB") as client, peak_memory() as peaks:
            seconds, model = timed(lambda: hfsr(lazy[:, :8], lazy[:, 8]))
            worker = max(peaks[pid] for pid in client.run(os.getpid).values())
    error = error_of(model.predict(fresh), reach(fresh), y)
    print(f"  {error:.4f} in {seconds:.0f} s; {model.n_units_:,} units; {worker / 1e6:.0f} MB")


if __name__ == "__main__":
    run_cases(boosting, seeds, uneven_noise, learning_curve, ten_million)
