"""`device="cuda"` beside cuBLAS and the processor. It needs the extra `cuda`, and a GPU."""

import cupy
import numpy as np
from cupy import cublas

from dmelm import ELMRegressor
from dmelm.kernels.layers import draw_units
from dmelm.kernels.moments import GPU_ROWS, accumulate

from harness import run_cases, timed

N_ROWS = 32 * GPU_ROWS
X = np.random.default_rng(0).standard_normal((N_ROWS, 32))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def bare_gram(width, dtype):
    tile = cupy.random.standard_normal((GPU_ROWS, width), dtype)

    def products():
        for _ in range(N_ROWS // GPU_ROWS):
            cublas.syrk("T", tile)
        cupy.cuda.Device().synchronize()

    return timed(products, 3)[0]


def moments():
    """A million x 32 rows, from the host's memory to moments there, beside cuBLAS's bare Gram."""
    for dtype in ("float64", "float32"):
        for width in (1024, 4096, 8192):
            given = (draw_units(X[:2000], width, scale=1, seed=0), X, Y[:, None], None, dtype)
            seconds = timed(lambda given=given: accumulate(*given, "cuda"), 3)[0]
            ratio = seconds / bare_gram(width, dtype)
            print(f"  {dtype}, {width:,} units: {seconds:.3f} s, {ratio:.2f} times", flush=True)


def fits():
    """The whole fit of those rows, on the GPU and on all the host's cores."""
    layer = {"activation": "tanh", "scale": 1.0, "random_state": 0}
    for width in (1024, 4096):
        for device, solver in (("cuda", "exact"), ("cpu", "auto"), ("cpu", "exact")):
            model = ELMRegressor(width, device=device, solver=solver, **layer)
            seconds = timed(lambda model=model: model.fit(X, Y), 2)[0]
            score = model.score(X[:20_000], Y[:20_000])
            print(f"  {width:,} units, {device}, {solver}: {seconds:.2f} s, R² {score:.4f}")


if __name__ == "__main__":
    run_cases(moments, fits)
