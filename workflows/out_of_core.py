"""Embed more rows than the workers could hold: write them to zarr, then run a workflow file.

python workflows/out_of_core.py [FOLDER [ROWS]]
"""

import subprocess
import sys
from pathlib import Path

import dmelm

WORKFLOW = """
input = "roll.zarr"

[[steps]]
command = "embed"

[cluster]
workers = 2
memory_limit = "1GB"
"""


def main(folder: Path, n_rows: int) -> None:
    X, truth = dmelm.datasets.swiss_roll(n_rows, noise=0.1, n_features=32, chunks=100_000)
    if not (folder / "roll.toml").exists():
        X.to_zarr(folder / "roll.zarr")
        (folder / "roll.toml").write_text(WORKFLOW)
    subprocess.run([sys.executable, "-m", "dmelm", "run", folder / "roll.toml"], check=True)
    found = dmelm.metrics.affine_r2(truth, dmelm.read(folder / "embed/embedding.zarr"))
    print(f"{X.nbytes / 1e9:.1f} GB of rows; the roll came back with R² {found.min():.4f}")


if __name__ == "__main__":
    _, folder, n_rows = *sys.argv, *["runs/out_of_core", "10000000"][len(sys.argv) - 1 :]
    main(Path(folder), int(n_rows))
