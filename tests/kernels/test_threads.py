"""Work shared among threads, and the same descent and search on any number of them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dmelm.kernels.embedding.guide import Guide
from dmelm.kernels.embedding.tsne import conditional_affinities, joint_affinities
from dmelm.kernels.embedding.tsne_descent import optimise
from dmelm.kernels.embedding.tsne_schedule import Step
from dmelm.kernels.neighbors import neighborhoods
from dmelm.kernels.regions import build_index
from dmelm.kernels.threads import Threads


def test_pieces_run_at_once_and_come_back_in_order():
    meeting = threading.Barrier(3, timeout=30)

    def doubled(number):
        meeting.wait()
        return 2 * number

    before = set(threading.enumerate())
    with Threads(3) as threads:
        assert threads.map(doubled, range(6)) == [0, 2, 4, 6, 8, 10]
    assert set(threading.enumerate()) <= before


def test_the_caller_does_not_wait_for_a_busy_helper():
    has_begun, may_end = threading.Event(), threading.Event()

    def hold(_):
        has_begun.set()
        return may_end.wait(30)

    with Threads(2) as threads:
        finish = threads.start(hold, [None])
        has_begun.wait(30)
        assert threads.map(abs, [-1, -2, -3]) == [1, 2, 3]
        may_end.set()
        assert finish() == [True]


def test_an_error_in_a_helper_reaches_the_caller():
    has_begun = threading.Event()

    def fail(_):
        has_begun.set()
        raise ZeroDivisionError

    with Threads(2) as threads:
        finish = threads.start(fail, [None])
        has_begun.wait(30)
        with pytest.raises(ZeroDivisionError):
            finish()


@pytest.mark.parametrize(("n_components", "spread"), [(1, 900), (2, 3), (2, 40), (3, 20), (7, 5)])
def test_descents_at_once_on_any_threads_agree_to_the_bit(rng, monkeypatch, n_components, spread):
    # So that this small layout is cut into as many pieces as a large one.
    for name in (
        "tsne_descent.MIN_THREAD_ROWS",
        "sampled_repulsion.PIECE_VALUES",
        "repulsion.SLAB_NODES",
        "repulsion.EXTENT_ROWS",
        "repulsion.NEAR_ROWS",
    ):
        monkeypatch.setattr(f"dmelm.kernels.embedding.{name}", 300)
    found = neighborhoods(rng.standard_normal((2500, 3)), 20)
    pairs = joint_affinities(found.positions, conditional_affinities(found, 10))
    start = rng.normal(0, spread, (2500, n_components)).astype(np.float32)
    guide = Guide(rng.integers(-1, 4, 2500), 0.3)
    steps = [Step(4.0, 0.8, n_partners=4), Step(1.0, 0.9, n_partners=16 * (n_components > 3))] * 4

    def layout(n_threads):
        return optimise(pairs, start, steps, guide=guide, n_threads=n_threads)

    alone = layout(1)
    assert np.isfinite(alone).all()
    assert (alone != start).all()
    with ThreadPoolExecutor(3) as tasks:
        for shared in tasks.map(layout, (2, 3, 7)):
            np.testing.assert_array_equal(shared, alone)


def test_an_index_is_the_same_on_any_threads(rng):
    points = rng.standard_normal((6000, 12), np.float32)
    alone = build_index(points)
    with Threads(3) as threads:
        shared = build_index(points, threads=threads)
    np.testing.assert_array_equal(shared.regions, alone.regions)
    np.testing.assert_array_equal(shared.centres.points, alone.centres.points)
