"""Measures and fits that several test files use."""

import json
import threading
import warnings
from contextlib import contextmanager

import dask.array as da
import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from typer.testing import CliRunner

from dmelm.cli.app import app
from dmelm.engine.running import watching
from dmelm.errors import EmbeddingWarning

LOCAL = ("--workers", 0)


def r2(truth, embedding):
    """R² of each true coordinate under the best affine map, by scikit-learn."""
    fitted = LinearRegression().fit(embedding, truth).predict(embedding)
    return r2_score(truth, fitted, multioutput="raw_values")


def assert_same(first, second, tolerance=1e-6):
    """Equal to a share of the spread."""
    assert np.abs(np.asarray(first) - np.asarray(second)).max() <= tolerance * np.std(first)


def is_ring_in_order(embedding):
    """Whether the rows, in the order given, go once round the centre and never turn back."""
    x, y = (embedding - embedding.mean(axis=0)).T
    steps = np.diff(np.unwrap(np.arctan2(np.r_[y, y[0]], np.r_[x, x[0]])))
    return np.isclose(np.abs(steps).sum(), 2 * np.pi) and np.isclose(abs(steps.sum()), 2 * np.pi)


def embedded(model, X):
    """The embedding, and the text of the warnings that came with it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EmbeddingWarning)
        embedding = model.fit_transform(X)
    assert all(warning.category is EmbeddingWarning for warning in caught), caught[0]
    return embedding, " ".join(str(warning.message) for warning in caught)


def ragged(X):
    """Uneven blocks, with an empty one and a single row, and the columns cut too."""
    n = len(X)
    heights = (n // 7, 0, 1, n // 2, n - n // 7 - 1 - n // 2)
    return da.from_array(X, chunks=(heights, *((1, size - 1) for size in X.shape[1:])))


def counting(X, chunk_rows):
    """A lazy copy of X, and a list that gains an entry whenever one of its rows is read."""
    reads = []

    def note(block):
        reads.extend([None] * len(block))
        return block

    lazy = da.from_array(X, chunks=(chunk_rows, -1))
    return da.map_blocks(note, lazy, meta=X[:0], name=f"counted-{id(reads)}"), reads


def command(*arguments):
    """Run `dmelm` in this process."""
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def interrupted(stage, share, *arguments):
    """Run a command until this share of a stage is done."""

    def interrupt(progress):
        if progress.stage == stage and progress.done >= share * progress.total:
            raise KeyboardInterrupt

    with watching(interrupt):
        assert command(*arguments).exit_code == 130
    # Tasks that have started outlive the interrupt.
    for thread in threading.enumerate():
        if thread.name.startswith("dmelm"):
            thread.join()


def summary_of(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    """The message of a command that must end as a user's mistake."""
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@contextmanager
def during(stage, action, done=0):
    """Do `action` once, when a stage has come this far."""
    pending = [action]

    def watch(progress):
        if progress.stage == stage and progress.done >= done and pending:
            pending.pop()()

    with watching(watch):
        yield
    assert not pending


def edit(path, change):
    change(content := json.loads(path.read_bytes()))
    path.write_text(json.dumps(content))
