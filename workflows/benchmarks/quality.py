"""Exact LTSA at scale, real data beside the peers, trust and the inverse. Name cases to run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from sklearn import manifold
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from dmelm import LTSA, ManifoldELM, datasets, metrics

from harness import largest_process, peak_memory, public_data, run_cases, timed, workers

# The peers that hold all pairs of rows, or are slow, get this many.
PEER_ROWS = 4000


def million():
    """LTSA of 1,000,000 clean roll rows on 2 workers."""
    X, truth = datasets.swiss_roll(10**6, chunks=125_000)
    with workers(2, "11GB"), peak_memory() as peaks:
        seconds, embedding = timed(lambda: LTSA(random_state=0).fit_transform(X))
    r2 = metrics.affine_r2(truth, embedding).round(5)
    print(f"  {seconds:.0f} s, R² {r2}, {peaks['all'] / 1e9:.1f} GB over all processes")


def exact_on_images():
    """LTSA's largest residual, and the most of a coordinate's variance that 10 rows hold."""
    for name in ("frey", "usps", "mnist"):
        X = public_data(name)["X"][:20_000]
        for n_neighbors in (12, 30):
            model = LTSA(n_neighbors=n_neighbors, random_state=0)
            seconds, embedding = timed(lambda model=model, X=X: model.fit_transform(X))
            residual = model.residuals_.max()
            share = (
                np.sort(embedding**2, axis=0)[-10:].sum(axis=0) / (embedding**2).sum(axis=0)
            ).max()
            print(f"  {name}, {n_neighbors}: {residual:.0e}, {share:.3f}, {seconds:.0f} s")


def trustworthiness(data, embedding):
    rows = np.random.default_rng(0).permutation(len(embedding))[:2000]
    return manifold.trustworthiness(data["X"][rows].astype(float), embedding[rows], n_neighbors=10)


def pose_r2(data, embedding):
    return metrics.affine_r2(data["y"], embedding).mean()


def rings(data, embedding):
    """Objects for which 90% of the rows have the next or the previous pose nearest."""
    count = 0
    for label in np.unique(data["y"]):
        poses = embedding[data["y"] == label][np.argsort(data["angle"][data["y"] == label])]
        steps = (KDTree(poses).query(poses, [2])[1][:, 0] - np.arange(len(poses))) % len(poses)
        count += np.isin(steps, (1, len(poses) - 1)).mean() >= 0.9
    return count


SETS = {
    "isomap_faces": (3, pose_r2),
    "coil20": (2, rings),
    "frey": (2, trustworthiness),
    "usps": (2, trustworthiness),
    "mnist": (2, trustworthiness),
}


def compare(methods, figure_path=None):
    figure = Figure((2 * len(methods), 1.9 * len(SETS)), layout="constrained")
    for panels, (name, (dim, measure)) in zip(
        figure.subplots(len(SETS), len(methods)), SETS.items(), strict=True
    ):
        whole = dict(public_data(name))
        order = np.sort(np.random.default_rng(1).permutation(len(whole["X"]))[:PEER_ROWS])
        part = {key: whole[key][order] for key in ("X", "y", "angle") if key in whole}
        for axes, (title, (make, takes_all)) in zip(panels, methods.items(), strict=True):
            data = whole if takes_all else part
            axes.set(xticks=[], yticks=[], ylabel=name if axes is panels[0] else "")
            try:
                seconds, embedding = timed(
                    lambda m=make, d=dim, X=data["X"]: m(d).fit_transform(X.astype("float32"))
                )
            except ValueError as error:
                print(f"  {name}, {title}: stops ({str(error)[:60]})")
                axes.set_title(f"{title}: stops", size=9)
                continue
            score = measure(data, embedding)
            print(f"  {name}, {title}: {score:.4g}, {seconds:.0f} s", flush=True)
            colors = data.get("y", np.arange(len(embedding))).reshape(len(embedding), -1)[:, 0]
            shown = np.random.default_rng(0).permutation(len(embedding))[:PEER_ROWS]
            palette = "viridis" if name in ("isomap_faces", "frey") else "tab20"
            axes.scatter(*embedding[shown, :2].T, c=colors[shown], s=2, lw=0, cmap=palette)
            axes.set_title(f"{title}: {score:.3g}", size=9)
    if figure_path:
        figure.savefig(figure_path, dpi=80)


def peers():
    """Each set's own measure, beside the peers. Draws runs/comparison.png."""
    from umap import UMAP

    methods = {
        "dmelm": (lambda dim: ManifoldELM(dim, random_state=0), True),
        "dmelm, LTSA": (lambda dim: ManifoldELM(dim, layout="ltsa", random_state=0), True),
        "PCA": (lambda dim: PCA(dim, random_state=0), True),
        "Isomap": (lambda dim: manifold.Isomap(n_neighbors=8, n_components=dim), False),
        "sklearn LTSA": (
            lambda dim: manifold.LocallyLinearEmbedding(
                n_neighbors=12, n_components=dim, method="ltsa", random_state=0
            ),
            False,
        ),
        "t-SNE": (lambda dim: manifold.TSNE(dim, random_state=0), False),
        "UMAP": (lambda dim: UMAP(n_components=dim, random_state=0), True),
    }
    Path("runs").mkdir(exist_ok=True)
    compare(methods, Path("runs/comparison.png"))


def trust_and_inverse():
    """Fresh rows of rolls of 200,000."""
    model = ManifoldELM(random_state=0).fit(datasets.swiss_roll(200_000, noise=0.05)[0])
    fresh = model.score_samples(datasets.swiss_roll(50_000, noise=0.05, random_state=1)[0])
    turn, height = (
        np.random.default_rng(0).uniform([1.5 * np.pi, 0], [2.5 * np.pi, 21], (5000, 2)).T
    )
    between = model.score_samples(
        np.c_[(turn + np.pi) * np.cos(turn), height, (turn + np.pi) * np.sin(turn)]
    )
    area = roc_auc_score(np.arange(55_000) < 50_000, np.r_[fresh, between])
    print(f"  area under ROC {area:.4f}; {np.mean(fresh < 0.05):.1%} of fresh rows under 0.05")
    model.fit(datasets.swiss_roll(200_000)[0])
    rows, _ = datasets.swiss_roll(50_000, random_state=1)
    misses = model.inverse_transform(model.transform(rows)) - rows
    error = np.linalg.norm(misses) / np.linalg.norm(rows - rows.mean(axis=0))
    print(f"  round trip {error:.3%} of the radius; inverse_error_ {model.inverse_error_:.3%}")


def metrics_out_of_core():
    """Every measure on 10 million lazy rows, on 2 workers of 1 GB."""
    X, truth = datasets.swiss_roll(10**7, noise=0.05, chunks=250_000)
    with workers(2, "1GB"), peak_memory() as peaks:
        for measure in (
            metrics.trustworthiness,
            metrics.continuity,
            metrics.neighbor_recall,
            metrics.residual_variance,
        ):
            seconds, value = timed(lambda measure=measure: measure(X, truth))
            print(
                f"  {measure.__name__}: {value:.5f} ± {value.standard_error:.0e}, {seconds:.0f} s"
            )
        print(f"  procrustes_error: {metrics.procrustes_error(truth, X[:, :2]):.3f}")
        seconds, value = timed(lambda: metrics.local_distortion(X, truth).mean().compute())
        print(f"  mean local_distortion of every row: {value:.4f}, {seconds:.0f} s")
    print(f"  largest process {largest_process(peaks) / 1e6:.0f} MB")


if __name__ == "__main__":
    run_cases(million, exact_on_images, peers, trust_and_inverse, metrics_out_of_core)
