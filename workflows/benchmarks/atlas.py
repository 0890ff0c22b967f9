"""Clusters, markers, batches and transferred labels, by the command or ManifoldELM. Name cases."""

import os
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import zarr
from scipy import sparse, stats
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from dmelm import ManifoldELM
from dmelm.kernels.atlas.graph import affinity_graph, leiden
from dmelm.kernels.neighbors import with_self_first
from dmelm.kernels.regions import build_index

import planted
from harness import dmelm_command, public_data, run_cases, timed

ONE_PROCESS = ("--workers", 0)


def cells(name):
    return anndata.read_h5ad(Path(os.environ["DMELM_DATA"]) / "cells" / f"{name}.h5ad")


def codes(column):
    return pd.factorize(column)[0]


def nearest_others(coordinates, count):
    return KDTree(coordinates).query(coordinates, count + 1)[1][:, 1:]


def mixing(coordinates, batch, types):
    """The share of a row's 30 nearest from another batch, over that share among its type."""
    seen = (batch[nearest_others(coordinates, 30)] != batch[:, None]).mean()
    table = pd.crosstab(types, batch).to_numpy()
    return seen / (1 - table / table.sum(axis=1, keepdims=True))[types, batch].mean()


def type_accuracy(coordinates, types):
    return np.mean(stats.mode(types[nearest_others(coordinates, 10)], axis=1).mode == types)


def embedded(data, folder, *flags):
    """The run folder of `dmelm embed` on an AnnData."""
    data.write_h5ad(Path(folder) / "cells.h5ad")
    run = Path(folder) / "run"
    dmelm_command("embed", Path(folder) / "cells.h5ad", "--out", run, *flags, *ONE_PROCESS)
    return run


def result(store, name):
    return zarr.open_group(store, mode="r")[name][:]


def batches():
    """Mixing and type accuracy in the map of each set of cells, with --batch."""
    for name in ("pbmc_3chem", "cell_lines_pcs", "ifnb_counts"):
        data = cells(name)
        has_types = "cell_type" in data.obs
        flags = () if has_types else ("--normalize", "log1p")
        with tempfile.TemporaryDirectory() as folder:
            run = embedded(data, folder, "--batch", "batch", *flags)
            coordinates = result(run / "embedding.zarr", "embedding")
        types = codes(data.obs["cell_type"]) if has_types else np.zeros(len(data), int)
        accuracy = f", type accuracy {type_accuracy(coordinates, types):.3f}" if has_types else ""
        mixed = mixing(coordinates, codes(data.obs["batch"]), types)
        print(f"  {name}: mixing {mixed:.3f}{accuracy}", flush=True)


def lone_type():
    """A type of pbmc_3chem kept in one batch alone: the share of its 10 neighbours of that type."""
    data = cells("pbmc_3chem")
    types, batch = data.obs["cell_type"].to_numpy(str), data.obs["batch"].to_numpy(str)
    for lone in ("B", "Mono_CD14"):
        shares = []
        for only in np.unique(batch):
            kept = (types != lone) | (batch == only)
            coordinates = ManifoldELM(random_state=0).fit_transform(data.X[kept], batch=batch[kept])
            is_lone = types[kept] == lone
            shares.append(f"{only} {is_lone[nearest_others(coordinates, 10)[is_lone]].mean():.3f}")
        print(f"  {lone}: {', '.join(shares)}", flush=True)


def held_out():
    """Each batch of pbmc_3chem in turn, lacking 5% of the genes: its transferred types."""
    data = cells("pbmc_3chem")
    genes = np.random.default_rng(0).random(data.n_vars) >= 0.05
    for name in data.obs["batch"].cat.categories:
        is_new = (data.obs["batch"] == name).to_numpy()
        with tempfile.TemporaryDirectory() as folder:
            run = embedded(data[~is_new].copy(), folder, "--batch", "batch")
            query, out = Path(folder) / "query.h5ad", Path(folder) / "labels.csv"
            data[is_new, genes].copy().write_h5ad(query)
            dmelm_command(
                "apply", run, query, "--transfer", "cell_type", "--out", out, *ONE_PROCESS
            )
            labels = pd.read_csv(out)
        is_right = labels["transferred"].to_numpy(str) == data.obs["cell_type"][is_new].to_numpy(
            str
        )
        is_sure = labels["confidence"].to_numpy() >= 0.9
        print(
            f"  {name}: {is_right.mean():.3f} right; {is_right[is_sure].mean():.3f} of the "
            f"{is_sure.mean():.0%} with a confidence of 0.9 or more",
            flush=True,
        )


def markers():
    """markers.csv of pbmc_3chem, beside SciPy's Welch test on the dense matrix."""
    data = cells("pbmc_3chem")
    with tempfile.TemporaryDirectory() as folder:
        run = embedded(data, folder, "--batch", "batch")
        table, clusters = (
            pd.read_csv(run / "markers.csv"),
            result(run / "embedding.zarr", "cluster"),
        )
    X = (data.X.toarray() if sparse.issparse(data.X) else data.X).astype(float)
    errors, is_same = [], True
    for cluster, found in table.groupby("cluster"):
        is_in = clusters == cluster
        scores = np.nan_to_num(stats.ttest_ind(X[is_in], X[~is_in], equal_var=False).statistic)
        best = np.argsort(-scores, kind="stable")[: len(found)]
        is_same &= list(data.var_names[best]) == list(found["column"])
        errors.append(np.abs(found["score"] / scores[best] - 1).max())
    print(f"  the same genes in the same order: {is_same}; scores differ by {max(errors):.0e}")


def report_levels(name, X, truth, **settings):
    """Print each level's adjusted Rand index, and that of plain Leiden on the same landmarks."""
    model = ManifoldELM(clusters=True, random_state=0, **settings)
    seconds, _ = timed(lambda: model.fit(X))
    scores = [
        adjusted_rand_score(truth, model.predict(X, level=level))
        for level in range(len(model.n_clusters_))
    ]
    landmarks = model.landmarks_.astype(np.float32)
    positions = model.kneighbors(landmarks, 1)[1][:, 0]
    axes = np.linalg.eigh(np.cov(landmarks[:10_000].T))[1][:, -50:]
    points = (landmarks @ axes).astype(np.float32)
    found = with_self_first(build_index(points).query(points, 31), np.arange(len(points)))
    plain = adjusted_rand_score(truth[positions], leiden(affinity_graph(found), 1.0, seed=0))
    best, default = int(np.argmax(scores)), model.default_level_
    print(
        f"  {name}: best {scores[best]:.3f} ({model.n_clusters_[best]} clusters), default "
        f"{scores[default]:.3f} ({model.n_clusters_[default]}), Leiden at resolution 1 "
        f"{plain:.3f}; levels {model.n_clusters_}; fitted in {seconds:.0f} s",
        flush=True,
    )


def levels():
    """usps and clinc150: the adjusted Rand index of the best and the default level."""
    usps, texts = public_data("usps"), public_data("clinc150")
    report_levels("usps", usps["X"], usps["y"])
    is_train = texts["part"] == "train"
    report_levels("clinc150", texts["X"][is_train], texts["y"][is_train], metric="cosine")


def mnist():
    """The same for the 60,000 training digits."""
    data = public_data("mnist")
    is_train = data["is_test"] == 0
    report_levels("mnist", data["X"][is_train], data["y"][is_train])


def made():
    """The same for the made atlas of 100,000 rows."""
    atlas = planted.Atlas(100_000)
    report_levels("made", atlas.rows(), atlas.groups)


def million():
    """The same for the made atlas of a million rows."""
    atlas = planted.Atlas(1_000_000)
    report_levels("million", atlas.rows(), atlas.groups)


def cost():
    """Seconds to fit 60,000 digits: plain, with clusters, and with clusters and 10 batches."""
    data = public_data("mnist")
    X = data["X"][data["is_test"] == 0]
    ManifoldELM(clusters=True, random_state=0).fit(X[:3000])
    for clusters, batch in ((False, None), (True, None), (True, np.arange(len(X)) % 10)):
        model = ManifoldELM(clusters=clusters, random_state=0)
        seconds, _ = timed(lambda model=model, batch=batch: model.fit(X, batch=batch))
        print(f"  clusters={clusters}, batches={batch is not None}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    run_cases(batches, lone_type, held_out, markers, levels, mnist, made, million, cost)
