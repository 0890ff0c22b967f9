"""What the embedding gains from every row: detail, rare groups and long sheets. Name cases."""

import base64
import json
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import zarr
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier

from dmelm import ManifoldELM, metrics, read

import planted
from contenders import embedder
from harness import (
    dmelm_command,
    largest_process,
    peak_memory,
    public_data,
    run_cases,
    timed,
    workers,
)
from quality import trustworthiness

IMAGES = Path(__file__).parents[2] / "docs/images"


def digits():
    mnist = public_data("mnist")
    X, y, is_test = mnist["X"], mnist["y"].astype(int), mnist["is_test"].astype(bool)
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def recall(X, embedding):
    return metrics.neighbor_recall(X, embedding, sample_size=3000)


def mnist():
    """60,000 digits, plain and guided by a tenth of the labels."""
    X, y, fresh, fresh_y = digits()
    for weight in (0, 0.3):
        model = ManifoldELM(label_weight=weight, random_state=0)
        embedding = model.fit_transform(X, np.where(np.arange(len(y)) % 10, -1, y))
        voters = KNeighborsClassifier(10).fit(embedding, y)
        print(
            f"  label_weight={weight}: recall {recall(X, embedding):.3f}, "
            f"trustworthiness {trustworthiness({'X': X}, embedding):.3f}, "
            f"fresh accuracy {voters.score(model.transform(fresh), fresh_y):.4f}, "
            f"classes' silhouette {silhouette_score(embedding[:5000], y[:5000]):.2f}"
        )


def learning_curve():
    """Recall among all 60,000 digits, of a map that was fitted on fewer. Draws the curve."""
    X, counts = digits()[0], (2000, 6000, 20_000, 60_000)
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in ("ManifoldELM", "UMAP", "openTSNE"):
        given = X if name == "ManifoldELM" else PCA(50, random_state=0).fit_transform(X)
        recalls = []
        for count in counts:
            model = embedder(name)
            parts = [model.fit_transform(given[:count])]
            parts += [model.transform(given[count:])] if count < len(X) else []
            recalls.append(recall(X, np.vstack(parts)))
        print(f"  {name}: {np.round(recalls, 3)}", flush=True)
        axes.plot(counts, recalls, "o-", label=name)
    axes.set(xscale="log", xlabel="rows fitted", ylabel="recall at 10 among all 60,000", ylim=0)
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.legend(frameon=False)
    figure.savefig(IMAGES / "embedding_curve.png", dpi=100)


def least_purity(embedding, groups):
    """The least share, over the rare groups, of a group's 10 neighbours that are its own."""
    tree = KDTree(embedding, balanced_tree=False)
    return min(
        np.mean(groups[tree.query(embedding[groups == group], 11)[1][:, 1:]] == group)
        for group in range(planted.N_COMMON, planted.UNSEEN)
    )


def atlas():
    """The atlas of a million rows: rare groups and trust, by default and with every row."""
    data = planted.Atlas(10**6)
    X, groups = data.rows(), data.groups
    for most in (250_000, 10**6):
        model = ManifoldELM(max_landmarks=most, random_state=0)
        seconds, embedding = timed(lambda model=model: model.fit_transform(X))
        doubted = [
            np.mean(model.score_samples(rows) < 0.05)
            for rows in (
                *(X[groups == group][:2000] for group in range(planted.UNSEEN)),
                data.rows(np.full(2000, planted.UNSEEN)),
            )
        ]
        print(
            f"  {model.n_landmarks_:,} landmarks: {seconds:.0f} s, least purity "
            f"{least_purity(embedding, groups):.3f}; trust under 0.05 for at most "
            f"{max(doubted[:-1]):.0%} of a known group, and {doubted[-1]:.0%} of an unseen one",
            flush=True,
        )


def atlas_race():
    """The atlas of a million rows, beside UMAP."""
    data = planted.Atlas(10**6)
    X = data.rows()
    for name in ("ManifoldELM", "UMAP"):
        embedder(name).fit(X[:20_000])
        seconds, embedding = timed(lambda name=name: embedder(name).fit_transform(X))
        purity = least_purity(embedding, data.groups)
        print(f"  {name}: {seconds:.1f} s, least purity {purity:.3f}", flush=True)


def atlas_out_of_core():
    """`dmelm embed` on atlases of 1 and 10 million rows in zarr, on 2 workers of 2 GB."""
    for n_rows in (10**6, 10**7):
        data = planted.Atlas(n_rows)
        with tempfile.TemporaryDirectory() as name:
            path, step = Path(name, "atlas.zarr"), 50_000
            stored = zarr.create_array(
                path, shape=(n_rows, 50), chunks=(step, 50), dtype="f4", compressors=None
            )
            for start in range(0, n_rows, step):
                stored[start : start + step] = data.rows(data.groups[start : start + step])
            with workers(2, "2GB") as client, peak_memory() as peaks:
                flags = ("--out", Path(name, "run"), "--scheduler", client.scheduler.address)
                run = dmelm_command("embed", path, *flags)
            purity = least_purity(read(run["embedding"]).compute(), data.groups)
        planned = run["plan"]["stages"]["clusters"]["peak_bytes"]
        print(
            f"  {n_rows:,} rows: {run['seconds']:.0f} s, least purity {purity:.3f}, largest "
            f"process {largest_process(peaks) / 1e6:.0f} MB, planned {planned / 1e6:.0f} MB",
            flush=True,
        )


def atlas_report():
    """The report of `dmelm embed` on the atlas of a million rows: its size, time and rare rows."""
    data = planted.Atlas(10**6)
    with tempfile.TemporaryDirectory() as name:
        np.savez(
            Path(name, "atlas.npz"),
            X=data.rows(),
            kind=np.char.add("type ", data.groups.astype("U2")),
        )
        run = dmelm_command(
            "embed", Path(name, "atlas.npz"), "--color-by", "kind", "--out", Path(name, "run")
        )
        page = Path(run["report"]).read_text("utf-8")
        written = Path(run["embedding"], "zarr.json").stat().st_mtime
        seconds = Path(run["report"]).stat().st_mtime - written
    shown = json.loads(re.search('type="application/json">(.*?)</script>', page)[1])
    drawn = data.groups[np.frombuffer(base64.b64decode(shown["positions"]["bytes"]), "<u4")]
    print(
        f"  {len(page.encode()) / 1e6:.1f} MB; {len(shown['columns'][0]['labels'])} named groups; "
        f"{len(drawn):,} rows drawn, {np.sum(drawn >= planted.N_COMMON):,} of 1,000 rare ones; "
        f"{seconds:.1f} s of {run['seconds']:.1f} s, from the last coordinates to the page"
    )


def long_rolls():
    """A million rows of rolls of 5 and 8 turns."""
    for turns, height in ((5, 100), (8, 200)):
        X, truth = planted.long_roll(10**6, turns, height)
        model = ManifoldELM(random_state=0)
        with warnings.catch_warnings(record=True, action="always") as caught:
            seconds, embedding = timed(lambda model=model, X=X: model.fit_transform(X))
        print(
            f"  {turns} turns: R² {metrics.affine_r2(truth, embedding).round(5)}, {model.layout_} "
            f"on {model.n_landmarks_:,} landmarks, {len(caught)} warnings, {seconds:.0f} s"
        )


def picture():
    """Draws the README's picture: digits, the atlas with its rare groups ringed, a long roll."""
    (X, y, _, _), data = digits(), planted.Atlas(10**6)
    roll, truth = planted.long_roll(10**6, 5, 100)
    figure = Figure((10, 6.3), layout="constrained")
    panels = figure.subplot_mosaic("ab;cc", height_ratios=(5, 1.1)).values()
    for axes, (title, rows, colors, palette) in zip(
        panels,
        (
            ("60,000 digits", X, y, "tab10"),
            (
                "a million rows; the ringed groups have 100 each",
                data.rows(),
                data.groups % 20,
                "tab20",
            ),
            ("a million rows of a five-turn roll, unrolled", roll, truth[:, 0], "viridis"),
        ),
        strict=True,
    ):
        embedding = ManifoldELM(random_state=0).fit_transform(rows)
        axes.scatter(*embedding.T, c=colors, s=3e4 / len(rows) + 0.1, lw=0, cmap=palette)
        for group in range(planted.N_COMMON, planted.UNSEEN) if palette == "tab20" else ():
            middle = np.median(embedding[data.groups == group], axis=0)
            axes.scatter(*middle, s=90, facecolors="none", edgecolors="black", lw=0.8)
        axes.set(title=title, aspect="equal")
        axes.axis("off")
    figure.savefig(IMAGES / "every_row.png", dpi=90)


if __name__ == "__main__":
    run_cases(
        mnist,
        learning_curve,
        atlas,
        atlas_race,
        atlas_out_of_core,
        atlas_report,
        long_rolls,
        picture,
    )
