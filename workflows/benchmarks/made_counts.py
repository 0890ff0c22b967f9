"""Sparse counts with planted groups: cells in batches, and texts on topics."""

import numpy as np
from scipy import sparse

N_FAMILIES, N_TYPES, N_BATCHES, N_TOPICS = 6, 30, 6, 20
PART_ROWS = 8192


def drawn_counts(rng, rates, groups, totals):
    """A CSR row for each of `groups`, with about `totals` counts at that group's `rates`."""
    rows, columns = [], []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group).astype(np.int32)
        # Dealing the group's counts out to its rows is far quicker than drawing row by row.
        tickets = np.repeat(members, totals[members])
        by_column = rng.multinomial(len(tickets), rates[group] / rates[group].sum())
        columns.append(np.repeat(np.arange(rates.shape[1], dtype=np.int32), by_column))
        rows.append(tickets[rng.integers(len(tickets), size=len(tickets), dtype=np.int32)])
    places = (np.concatenate(rows), np.concatenate(columns))
    ones = np.ones(len(places[0]), np.float32)
    return sparse.coo_array((ones, places), (len(groups), rates.shape[1])).tocsr()


def changes(rng, n_groups, n_columns, share, sigma):
    """For each group, log-normal factors on this share of the columns, and 1 on the others."""
    shape = (n_groups, n_columns)
    return np.where(rng.random(shape) < share, rng.lognormal(0, sigma, shape), 1)


def write_cells(path, n_cells, n_genes=20_000, widening=1):
    """Write an .h5ad of raw counts with `batch` and `cell_type`, a part at a time.

    With `widening`, the same counts lie among that many times the columns.
    """
    import anndata
    import h5py
    import pandas as pd

    rng = np.random.default_rng(0)
    families = rng.lognormal(0, 1.8, n_genes) * changes(rng, N_FAMILIES, n_genes, 0.05, 1)
    rates = families[np.arange(N_TYPES) % N_FAMILIES] * changes(rng, N_TYPES, n_genes, 0.02, 1)
    effects = changes(rng, N_BATCHES, n_genes, 0.3, 0.4)
    shares = rng.lognormal(0, 1, N_TYPES)
    types = rng.choice(N_TYPES, n_cells, p=shares / shares.sum())
    batches = np.arange(n_cells) * N_BATCHES // n_cells
    totals = rng.lognormal(np.log(1500), 0.4, n_cells).astype(int)

    obs = pd.DataFrame(index=pd.Index([f"cell{row}" for row in range(n_cells)], dtype=object))
    for name, codes in (("batch", batches), ("cell_type", types)):
        labels = pd.Index([f"{name}{code}" for code in range(codes.max() + 1)], dtype=object)
        obs[name] = pd.Categorical.from_codes(codes, labels)
    width = n_genes * widening
    var = pd.DataFrame(index=pd.Index([f"gene{column}" for column in range(width)], dtype=object))
    anndata.AnnData(obs=obs, var=var).write_h5ad(path)
    with h5py.File(path, "a") as file:
        file.pop("X", None)
        nothing = sparse.csr_array((0, width), dtype=np.float32)
        anndata.io.write_elem(file, "X", nothing, dataset_kwargs={"chunks": (2**16,)})
        for batch, effect in enumerate(effects):
            members = np.flatnonzero(batches == batch)
            for part in np.array_split(members, -(-len(members) // PART_ROWS)):
                counts = drawn_counts(rng, rates * effect, types[part], totals[part])
                entries = (counts.data, counts.indices * widening, counts.indptr)
                widened = sparse.csr_array(entries, (len(part), width))
                anndata.io.sparse_dataset(file["X"]).append(widened)
    return types


def texts(n_texts, n_words):
    """Word counts by Zipf's law, and each text's topic, which raises 2% of the words."""
    rng = np.random.default_rng(0)
    zipf = 1 / (10 + rng.permutation(n_words))
    rates = zipf * np.where(rng.random((N_TOPICS, n_words)) < 0.02, 10, 1)
    topics = rng.integers(N_TOPICS, size=n_texts)
    totals = rng.lognormal(np.log(200), 0.4, n_texts).astype(int)
    return drawn_counts(rng, rates, topics, totals), topics
