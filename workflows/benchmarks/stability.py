"""Maps that stay put, more dimensions, trust, and mixed tables. Name cases, or run them all."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree, procrustes
from scipy.stats import mode, rankdata
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from dmelm import ManifoldELM, metrics, read

from harness import dmelm_command, public_data, run_cases, timed


def requests(part="train"):
    """The vectors and the intents of one part of clinc150."""
    data = public_data("clinc150")
    chosen = data["part"] == part
    return data["X"][chosen].astype(np.float32), data["y"][chosen]


def digits():
    data = public_data("mnist")
    chosen = data["is_test"] == 0
    return data["X"][chosen], data["y"][chosen]


DATA = {"clinc150": (requests, "cosine"), "mnist": (digits, "euclidean")}


def nearest_others(embedding):
    return KDTree(embedding).query(embedding, 11)[1][:, 1:]


def vote_accuracy(embedding, labels):
    codes = np.unique(labels, return_inverse=True)[1]
    return np.mean(mode(codes[nearest_others(embedding)], axis=1).mode == codes)


def k_means_agreement(embedding, labels):
    found = KMeans(len(np.unique(labels)), n_init=4, random_state=0).fit_predict(embedding)
    return adjusted_rand_score(labels, found)


def requests_in_more_dimensions():
    """clinc150 in 5 and 10 dimensions: a vote of 10 neighbours, k-means and HDBSCAN."""
    X, intents = requests()
    for n_components in (5, 10):
        model = ManifoldELM(n_components, metric="cosine", random_state=0)
        seconds, embedding = timed(lambda model=model: model.fit_transform(X))
        dense = HDBSCAN(min_cluster_size=15, copy=True).fit_predict(embedding)
        print(
            f"  {n_components} dimensions, {model.layout_}: accuracy "
            f"{vote_accuracy(embedding, intents):.3f}, k-means "
            f"{k_means_agreement(embedding, intents):.3f}, HDBSCAN "
            f"{adjusted_rand_score(intents, dense):.3f}, {seconds:.1f} s",
            flush=True,
        )


def digits_in_ten_dimensions():
    """60,000 digits in 10 dimensions."""
    (X, y), model = digits(), ManifoldELM(10, random_state=0)
    seconds, embedding = timed(lambda: model.fit_transform(X))
    print(
        f"  {model.layout_}: accuracy {vote_accuracy(embedding, y):.3f}, k-means "
        f"{k_means_agreement(embedding, y):.3f}, recall "
        f"{metrics.neighbor_recall(X, embedding, sample_size=3000):.3f}, {seconds:.1f} s"
    )


def seeds_and_orders():
    """Procrustes disparity from the first map, for another seed and another order of the rows."""
    for name, (load, metric) in DATA.items():
        X = load()[0]
        order = np.random.default_rng(0).permutation(len(X))
        first, reseeded, shuffled = (
            ManifoldELM(metric=metric, random_state=seed).fit(rows).transform(X)
            for seed, rows in ((0, X), (1, X), (0, X[order]))
        )
        print(
            f"  {name}: another seed {procrustes(first, reseeded)[2]:.3f}, another order "
            f"{procrustes(first, shuffled)[2]:.3f}; with no alignment "
            f"{moved(first, reseeded):.3f} and {moved(first, shuffled):.3f}",
            flush=True,
        )


def moved(before, after):
    """The rows' mean squared movement, over the map's variance."""
    return np.sum((after - before) ** 2) / np.sum((before - before.mean(axis=0)) ** 2)


def refits():
    """How far the earlier rows move in a refit with `init` on 10% more rows."""
    for name, (load, metric) in DATA.items():
        X = load()[0]
        earlier_rows = X[np.random.default_rng(0).permutation(len(X))[: 10 * len(X) // 11]]
        earlier = ManifoldELM(metric=metric, random_state=0).fit(earlier_rows)
        refitted = ManifoldELM(metric=metric, init=earlier, random_state=1).fit(X)
        before, after = earlier.transform(earlier_rows), refitted.transform(earlier_rows)
        print(
            f"  {name}: disparity {procrustes(before, after)[2]:.4f}; with no alignment "
            f"{moved(before, after):.4f}",
            flush=True,
        )


def foreign_requests():
    """How well trust tells clinc150's out-of-scope requests from those of its test part."""
    model = ManifoldELM(metric="cosine", random_state=0).fit(requests()[0])
    known, foreign = (model.score_samples(requests(part)[0]) for part in ("test", "oos_test"))
    is_known = np.arange(len(known) + len(foreign)) < len(known)
    print(
        f"  area under the ROC curve {roc_auc_score(is_known, np.r_[known, foreign]):.3f}; trust "
        f"under 0.05 for {np.mean(known < 0.05):.0%} of known requests, and "
        f"{np.mean(foreign < 0.05):.0%} of foreign ones"
    )


def mixed_tables():
    """The mean R² of each number column's ranks, from those of a row's 10 neighbours in the map."""
    for name in ("raw/customers.csv", "tables/churn.parquet", "tables/hotel_rates.parquet"):
        path = Path(os.environ.get("DMELM_DATA", "."), name)
        table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        with tempfile.TemporaryDirectory() as folder:
            run = dmelm_command("embed", path, "--out", Path(folder, "run"))
            neighbors = nearest_others(read(run["embedding"]).compute())
        scores = []
        for _, column in table.drop(columns="ID", errors="ignore").select_dtypes("number").items():
            if column.nunique() > 8:
                ranks = rankdata(column.fillna(column.median()))
                scores.append(
                    1 - np.mean((ranks - ranks[neighbors].mean(axis=1)) ** 2) / ranks.var()
                )
        print(f"  {path.stem}: {np.mean(scores):.3f} over {len(scores)} columns", flush=True)


if __name__ == "__main__":
    run_cases(
        requests_in_more_dimensions,
        digits_in_ten_dimensions,
        seeds_and_orders,
        refits,
        foreign_requests,
        mixed_tables,
    )
