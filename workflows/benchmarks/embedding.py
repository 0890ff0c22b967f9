"""Accuracy and memory of the main job. Name cases to run only those."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.neighbors import KNeighborsClassifier

from dmelm import ManifoldELM, datasets, read
from dmelm.metrics import affine_r2

from harness import (
    dmelm_command,
    largest_process,
    peak_memory,
    public_data,
    run_cases,
    timed,
    workers,
)


def show_roll(seed=0, **options):
    X, truth = datasets.swiss_roll(200_000, random_state=seed, **options)
    fresh, fresh_truth = datasets.swiss_roll(50_000, random_state=100 + seed, **options)
    model = ManifoldELM(random_state=seed)
    seconds, embedding = timed(lambda: model.fit_transform(X))
    seen, unseen = affine_r2(truth, embedding), affine_r2(fresh_truth, model.transform(fresh))
    print(f"  {options} seed {seed}: R² {seen.round(4)}, fresh {unseen.round(4)}")
    print(f"    {model.layout_}, {seconds:.1f} s")
    return embedding - embedding.mean(axis=0), truth - truth.mean(axis=0)


def rolls():
    """200,000 rows of Swiss roll."""
    embedding, truth = show_roll(noise=0)
    error = np.linalg.norm(embedding @ orthogonal_procrustes(embedding, truth)[0] - truth)
    print(
        f"    after rotation, reflection and shift: {error / np.linalg.norm(truth):.3%} RMS error"
    )
    show_roll(noise=0.05)
    show_roll(noise=0.3)
    show_roll(noise=0.3, n_features=100)
    for seed in range(5):
        show_roll(seed, density_ratio=0.01 if seed % 2 else 100)


def digits():
    """All of MNIST through the command."""
    mnist = public_data("mnist")
    labels, is_test = mnist["y"], mnist["is_test"].astype(bool)
    with tempfile.TemporaryDirectory() as folder:
        for dim in (10, 2):
            run = dmelm_command(
                "embed", mnist.zip.filename, "--dim", dim, "--out", Path(folder) / str(dim)
            )
            embedding = read(run["embedding"]).compute()
            voters = KNeighborsClassifier(5).fit(embedding[~is_test], labels[~is_test])
            accuracy = voters.score(embedding[is_test], labels[is_test])
            warned = "does not look like" in Path(run["report"]).read_text(encoding="utf-8")
            print(f"  {dim}-D: 5-NN {accuracy:.4f}, report warns: {warned}, {run['seconds']:.0f} s")


def out_of_core():
    """20 million x 32 float32 rows in zarr, on 2 workers of 1 GB."""
    X, truth = datasets.swiss_roll(
        20_000_000, noise=0.05, n_features=32, dtype="float32", chunks=125_000
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        X.to_zarr(folder / "roll.zarr", compressors=None)
        with workers(2, "1GB") as client, peak_memory() as peaks:
            flags = ("--out", folder / "run", "--scheduler", client.scheduler.address)
            run = dmelm_command("embed", folder / "roll.zarr", *flags)
        size = sum(file.stat().st_size for file in Path(run["model"]).rglob("*") if file.is_file())
        r2 = affine_r2(truth.compute(), read(run["embedding"]).compute()).round(5)
    largest = largest_process(peaks) / 1e6
    print(f"  {run['seconds']:.0f} s, R² {r2}, model {size / 1e6:.2f} MB, peak {largest:.0f} MB")


def ablation():
    """What the ensemble and the penalty add: fresh rows' error, as a mean over three seeds."""
    faces = public_data("isomap_faces")
    tasks = {
        "noisy roll": (*datasets.swiss_roll(12_000, noise=0.3), 10_000, 2),
        "sparse roll": (*datasets.swiss_roll(2600, noise=0.05), 600, 2),
        "faces": (faces["X"], faces["y"], 500, 3),
    }
    variants = {
        "one ELM": {"n_members": 1, "manifold_penalty": 0},
        "with the penalty": {"n_members": 1},
        "ensemble": {"manifold_penalty": 0},
        "both": {},
    }
    for name, (X, truth, n_train, dim) in tasks.items():
        for variant, settings in variants.items():
            models = [ManifoldELM(dim, layout="ltsa", random_state=s, **settings) for s in range(3)]
            placed = [model.fit(X[:n_train]).transform(X[n_train:]) for model in models]
            unexplained = np.mean([1 - affine_r2(truth[n_train:], fresh) for fresh in placed])
            print(f"  {name}, {variant}: 1 - R² = {unexplained:.5f}")


if __name__ == "__main__":
    run_cases(rolls, digits, out_of_core, ablation)
