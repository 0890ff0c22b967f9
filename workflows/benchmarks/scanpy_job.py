"""scanpy's job from raw counts to a map with markers: `scanpy_job.py CELLS.h5ad MAP.npy`.

It runs in scanpy's own environment, and prints the seconds of each step.
"""

import sys
import time

import harmonypy
import numpy as np
import scanpy as sc


def harmonise(cells):
    corrected = np.asarray(harmonypy.run_harmony(cells.obsm["X_pca"], cells.obs, "batch").Z_corr)
    # Releases of harmonypy differ in which axis holds the cells.
    cells.obsm["X_harmony"] = corrected if len(corrected) == len(cells) else corrected.T


STEPS = {
    "normalise": lambda cells: sc.pp.normalize_total(cells, target_sum=10_000),
    "log1p": sc.pp.log1p,
    "variable genes": lambda cells: sc.pp.highly_variable_genes(cells, n_top_genes=2000),
    "PCA": lambda cells: sc.pp.pca(cells, n_comps=50),
    "Harmony": harmonise,
    "neighbours": lambda cells: sc.pp.neighbors(cells, use_rep="X_harmony"),
    "Leiden": lambda cells: sc.tl.leiden(cells, flavor="igraph", n_iterations=2, directed=False),
    "UMAP": sc.tl.umap,
    "markers": lambda cells: sc.tl.rank_genes_groups(cells, "leiden", method="t-test"),
}

if __name__ == "__main__":
    cells = sc.read_h5ad(sys.argv[1])
    for name, step in STEPS.items():
        started = time.perf_counter()
        step(cells)
        print(f"{name} {time.perf_counter() - started:.1f} s", flush=True)
    np.save(sys.argv[2], cells.obsm["X_umap"])
