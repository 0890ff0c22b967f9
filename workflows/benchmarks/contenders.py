"""dmelm and its peers, each set up to do one piece of work on the same data.

A contender is a generator: it prepares, yields `work` and `quality`, and then cleans up.
`quality` takes what `work` returned.
"""

import contextlib
import io
import subprocess
import sys
import tempfile

import numpy as np
import zarr
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.manifold import LocallyLinearEmbedding, trustworthiness
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

import dmelm

from harness import dmelm_command, public_data, workers

UNITS = 1024
# The quickest batches found, from 1,000 to 65,536 rows for hpelm and to 20,000 for scikit-elm.
HPELM_BATCH, SCIKIT_ELM_BATCH, PEER_RIDGE = 16_384, 2000, 1e-3


def regression_rows(n_rows, seed=0):
    X = np.random.default_rng(seed).standard_normal((n_rows, 32))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def fresh_r2(model):
    X, y = regression_rows(20_000, seed=1)
    return r2_score(y, model.predict(X))


def plain_elm(dtype):
    """The peers' network: the same units, and only the ridge tuned."""
    settings = {"activation": "tanh", "weights": "random", "scale": 1.0, "direct_links": False}
    return dmelm.ELMRegressor(UNITS, dtype=dtype, random_state=0, **settings)


def elm(dtype="float64", n_rows=200_000, solver="auto"):
    X, y = regression_rows(n_rows)
    yield lambda: plain_elm(dtype).set_params(solver=solver).fit(X, y), fresh_r2


def tuned_elm():
    X, y = regression_rows(200_000)
    yield lambda: dmelm.ELMRegressor(UNITS, random_state=0).fit(X, y), fresh_r2


def elm_prediction(n_rows):
    model, (X, y) = plain_elm("float64").fit(*regression_rows(50_000)), regression_rows(n_rows, 1)
    yield lambda: model.predict(X), lambda predicted: r2_score(y, predicted)


def elm_on_workers(n_workers, n_rows=2_000_000):
    with tempfile.TemporaryDirectory() as folder, workers(n_workers, "2GB"):
        group = zarr.create_group(folder)
        for name, values in zip("Xy", regression_rows(n_rows), strict=True):
            group.create_array(
                name, data=values, chunks=(50_000, *values.shape[1:]), compressors=None
            )
        X, y = dmelm.read(folder, "X"), dmelm.read(folder, "y")
        yield lambda: plain_elm("float64").fit(X, y), fresh_r2


def gram(dtype):
    H = np.random.default_rng(0).standard_normal((4000, UNITS)).astype(dtype)
    yield lambda: [(H.T @ H).shape for _ in range(50)], None


def hpelm(precision):
    from hpelm import ELM

    X, y = regression_rows(200_000)

    def fit():
        np.random.seed(0)  # noqa: NPY002  hpelm has no other seed.
        with contextlib.redirect_stdout(io.StringIO()):
            model = ELM(32, 1, precision=precision, batch=HPELM_BATCH, norm=PEER_RIDGE)
            # Its own weights are larger, and halve its R² on this data.
            model.add_neurons(
                UNITS, "tanh", W=np.random.default_rng(0).normal(0, 32**-0.5, (32, UNITS))
            )
            model.train(X, y[:, None], "r")
        return model

    yield fit, fresh_r2


def scikit_elm():
    from skelm import ELMRegressor

    X, y = regression_rows(200_000)
    # Its units have no biases, and small weights. This gives it the others' units.
    widened = FunctionTransformer(lambda rows: np.c_[rows * 32**0.5, np.full(len(rows), 32.0)])
    peer = ELMRegressor(PEER_RIDGE, n_neurons=UNITS, batch_size=SCIKIT_ELM_BATCH, random_state=0)
    model = make_pipeline(widened, peer)
    yield lambda: model.fit(X, y), fresh_r2


def nystroem():
    X, y = regression_rows(200_000)
    model = make_pipeline(
        Nystroem(n_components=UNITS, random_state=0), RidgeCV(np.logspace(-6, 3, 19))
    )
    yield lambda: model.fit(X, y), fresh_r2


class OpenTSNE:
    """openTSNE at its fastest: two threads of its own, and one for BLAS."""

    def fit_transform(self, X):
        from openTSNE import TSNE

        with threadpool_limits(1, "blas"):
            self.embedding = TSNE(n_jobs=2, random_state=0).fit(X)
        return np.asarray(self.embedding)

    fit = fit_transform

    def transform(self, X):
        with threadpool_limits(1, "blas"):
            return np.asarray(self.embedding.transform(X))


def embedder(name):
    if name == "openTSNE":
        return OpenTSNE()
    if name == "UMAP":
        from umap import UMAP

        # A seed would hold it to one thread.
        return UMAP(compatibility_layout=False)
    if name == "scikit-learn":
        return LocallyLinearEmbedding(n_neighbors=12, method="ltsa", random_state=0, n_jobs=-1)
    return getattr(dmelm, name)(random_state=0)


def least_r2(truth):
    return lambda embedding: dmelm.metrics.affine_r2(truth, embedding).min()


def roll_fit(name, n_rows=50_000):
    X, truth = dmelm.datasets.swiss_roll(n_rows)
    embedder(name).fit(X[:5000])
    yield lambda: embedder(name).fit_transform(X), least_r2(truth)


def roll_transform(name, n_rows, n_calls=1):
    model = embedder(name).fit(dmelm.datasets.swiss_roll(50_000)[0])
    X, truth = dmelm.datasets.swiss_roll(n_rows * n_calls, random_state=1)
    yield lambda: np.vstack([model.transform(own) for own in np.split(X, n_calls)]), least_r2(truth)


def roll_on_workers(n_rows):
    X, truth = dmelm.datasets.swiss_roll(n_rows, n_features=32, dtype="float32", chunks=125_000)
    with tempfile.TemporaryDirectory() as folder, workers(2, "1GB") as client:
        X.to_zarr(f"{folder}/rows.zarr", compressors=None)

        def embed():
            run = tempfile.mkdtemp(dir=folder)
            dmelm_command(
                "embed",
                f"{folder}/rows.zarr",
                "--out",
                run,
                "--scheduler",
                client.scheduler.address,
            )
            return dmelm.read(f"{run}/embedding.zarr")[:100_000]

        yield embed, least_r2(truth[:100_000])


def digits(name, step):
    mnist = public_data("mnist")
    X, is_test = mnist["X"].astype(np.float32), mnist["is_test"].astype(bool)
    # The peers are given principal components, and are not charged for them.
    given = X if name == "ManifoldELM" else PCA(50, random_state=0).fit(X[~is_test]).transform(X)
    known, new = given[~is_test], given[is_test]

    def judged_on(rows):
        return lambda embedding: trustworthiness(rows[:2000], embedding[:2000], n_neighbors=10)

    if step == "fit":
        embedder(name).fit(known[: 500 if name == "openTSNE" else 6000])
        yield lambda: embedder(name).fit_transform(known), judged_on(X[~is_test])
    else:
        model = embedder(name).fit(known)
        model.transform(new[:100])
        yield lambda: model.transform(new), judged_on(X[is_test])


def start_up(*arguments):
    yield (
        lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True),
        None,
    )


def small_fit():
    X, y = regression_rows(400)
    with tempfile.TemporaryDirectory() as folder:
        header = ",".join([*"abcdefgh", "y"])
        np.savetxt(f"{folder}/rows.csv", np.c_[X[:, :8], y], "%.6g", ",", header=header)
        fit = ("fit", f"{folder}/rows.csv", "--target", "y", "--out")
        yield lambda: dmelm_command(*fit, tempfile.mkdtemp(dir=folder)), None
