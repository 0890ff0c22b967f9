"""Predictors of wide, mostly zero rows, and reading Matrix Market text."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.io
from made_counts import texts
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import dmelm

from harness import dmelm_command, largest_process, peak_memory, public_data, run_cases, timed

PEERS = {"linear SVM": LinearSVC, "logistic regression": lambda: LogisticRegression(max_iter=300)}


def beside_linear_models(name, X, y, X_test, y_test):
    print(f"  {name}, {X.shape[0]:,} x {X.shape[1]:,}")
    for title, make in {"HFSR": lambda: dmelm.HFSRClassifier(random_state=0), **PEERS}.items():
        seconds, model = timed(lambda make=make: make().fit(X, y))
        print(f"    {title}: accuracy {model.score(X_test, y_test):.3f}, {seconds:.1f} s")


def columns():
    """HFSRClassifier on 1,000 sparse rows of 200,000 columns, beside 1,000 x 200 dense rows."""
    rng = np.random.default_rng(0)
    values, y = rng.random((1000, 200)), rng.integers(2, size=1000)
    places = np.sort([rng.choice(200_000, 200, replace=False) for _ in values])
    thin = sparse.csr_array(
        (values.ravel(), places.ravel(), 200 * np.arange(1001)), (1000, 200_000)
    )
    model = dmelm.HFSRClassifier(random_state=0)
    dense_seconds, sparse_seconds = (
        timed(lambda X=X: model.fit(X, y), 2)[0] for X in (values, thin)
    )
    ratio = sparse_seconds / dense_seconds
    print(f"  dense {dense_seconds:.2f} s, sparse {sparse_seconds:.2f} s, ratio {ratio:.2f}")


def many_words():
    """`dmelm fit` of 20,000 made texts by 200,000 words, on one worker of 2 GB."""
    counts, topics = texts(25_000, 200_000)
    rows = sparse.csr_matrix(TfidfTransformer().fit_transform(counts))
    train, test = slice(20_000), slice(20_000, None)
    with tempfile.TemporaryDirectory() as name:
        words, labels, run = (Path(name, file) for file in ("words.npz", "topics.npy", "run"))
        sparse.save_npz(words, rows[train])
        np.save(labels, topics[train])
        flags = ("--task", "classification", "--workers", 1, "--memory-limit", "2GB")
        with peak_memory() as peaks:
            seconds, summary = timed(
                lambda: dmelm_command("fit", words, "--target", labels, "--out", run, *flags)
            )
        size = sum(file.stat().st_size for file in (run / "model.zarr").rglob("*"))
        accuracy = dmelm.load(run).score(rows[test], topics[test])
    print(
        f"  {seconds:.0f} s; the largest process takes {largest_process(peaks) / 1e9:.2f} GB, and "
        f"all {peaks['all'] / 1e9:.2f} GB; the model has {size / 1e6:.0f} MB; accuracy "
        f"{accuracy:.3f}, where the fit states {summary['scores']['accuracy']:.3f}"
    )
    seconds, peer = timed(lambda: LinearSVC().fit(rows[train], topics[train]))
    print(f"  linear SVM: accuracy {peer.score(rows[test], topics[test]):.3f}, {seconds:.0f} s")


def requests():
    """The words of clinc150's requests, beside scikit-learn's linear models."""
    data = public_data("clinc150")
    train, test = (data["part"] == part for part in ("train", "test"))
    for name, target, vectorizer in (
        ("10 domains, counts of words and pairs", "domain", CountVectorizer(ngram_range=(1, 2))),
        ("150 intents, TF-IDF", "y", TfidfVectorizer()),
    ):
        X, y = vectorizer.fit_transform(data["text"][train]), data[target]
        beside_linear_models(name, X, y[train], vectorizer.transform(data["text"][test]), y[test])


def images():
    """Digits on a blank page of 56 x 56 pixels, which are wide and mostly zero but not linear."""
    data = public_data("mnist")
    pages = np.pad(data["X"][:8000].reshape(-1, 28, 28), ((0, 0), (14, 14), (14, 14)))
    X, y = sparse.csr_matrix(pages.reshape(8000, -1) / 255), data["y"][:8000]
    beside_linear_models("digits", X[:5000], y[:5000], X[5000:], y[5000:])
    model = dmelm.HFSRClassifier(random_state=0).fit(data["X"][:5000], y[:5000])
    print(f"    HFSR on the 784 dense pixels: {model.score(data['X'][5000:8000], y[5000:]):.3f}")


def matrix_market():
    """Parsing a Matrix Market file into row order, beside SciPy's reading it into memory."""
    counts = texts(50_000, 20_000)[0].astype(np.int32)
    with tempfile.TemporaryDirectory() as name:
        scipy.io.mmwrite(path := Path(name, "counts.mtx"), counts)
        ours, _ = timed(lambda: dmelm.read(path, store=Path(name, "work")))
        theirs, _ = timed(lambda: scipy.io.mmread(path).tocsr())
    print(f"  {counts.nnz:,} entries: dmelm {ours:.1f} s, SciPy {theirs:.1f} s")


if __name__ == "__main__":
    run_cases(columns, many_words, requests, images, matrix_market)
