"""Embed 10,000 small views of a photograph, and see whether their places on it come back.

Each view is a row of 1,728 pixel values, but the views differ in just two numbers: where the
window was. dmelm is given the pixels alone. The report colours the result by the true position.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_image

import dmelm

SIDE, STEP, SHIFTS = 24, 8, 100


def views_of_photograph() -> tuple[np.ndarray, np.ndarray]:
    """Every view of scikit-learn's flower as the window slides 100 pixels each way."""
    photo = gaussian_filter(load_sample_image("flower.jpg"), sigma=(STEP / 2, STEP / 2, 0))
    positions = np.indices((SHIFTS, SHIFTS)).reshape(2, -1).T
    views = [photo[60 + y :: STEP, 160 + x :: STEP][:SIDE, :SIDE].ravel() for x, y in positions]
    return np.array(views), positions


def main(folder: Path) -> None:
    views, positions = views_of_photograph()
    folder.mkdir(parents=True, exist_ok=True)
    data, run = folder / "flower.npz", folder / "flower"
    if not data.exists():
        np.savez(data, X=views, position=positions)
    command = ["embed", data, "--out", run, "--color-by", "position"]
    subprocess.run([sys.executable, "-m", "dmelm", *command], check=True)
    across, down = dmelm.metrics.affine_r2(positions, dmelm.read(run / "embedding.zarr"))
    print(f"\nThe window's position came back with R² {across:.3f} across and {down:.3f} down.")
    print(f"Open {(run / 'report.html').resolve()} in a browser.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs"))
