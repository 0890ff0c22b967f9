"""Passes as long tasks: the order of sums, what is read, what is held, and who gets work."""

import os
import threading
import time
import weakref
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import LocalCluster, SchedulerPlugin, get_worker
from hypothesis import given
from hypothesis import strategies as st

from dmelm.engine import adding, dispatch
from dmelm.engine.passes import Pass
from dmelm.engine.pools import pool_of
from dmelm.engine.running import Runner, shared
from dmelm.storage.work import Stage, WorkStore

from helpers import counting

X = np.random.default_rng(0).standard_normal((1000, 3)) * np.logspace(0, 12, 1000)[:, None]


def column_sums(_start, block, *others):
    return block.sum(axis=0) + sum(np.sum(own) for own in others)


def summed(array, *others, **options):
    return Pass(column_sums, array, *others).reduce(Runner(), "sum", **options).compute()


@given(st.integers(1, 5000), st.integers(1, 300), st.floats(1e-6, 100), st.integers(0, 7))
def test_runs_are_whole_subtrees_that_cover_every_block(n_blocks, n_threads, seconds, height):
    start = 0
    while start < n_blocks:
        length = dispatch.run_length(start, n_blocks, n_threads, seconds, 0.01, 2**height)
        assert start % length == 2**height % length == 0
        assert length == 1 or length * seconds <= dispatch.LONGEST_SECONDS
        start += length
    assert start == n_blocks


def test_sums_agree_to_the_last_bit_however_runs_are_cut(cluster, monkeypatch):
    array = da.from_array(X, chunks=(7, 3))
    with dask.config.set(scheduler="synchronous"):
        expected = summed(array)
    np.testing.assert_allclose(expected, X.sum(axis=0))
    for longest in (0, 8):
        monkeypatch.setattr(dispatch, "LONGEST_SECONDS", longest)
        assert summed(array).tobytes() == expected.tobytes()
        with cluster.get_client():
            assert summed(array).tobytes() == expected.tobytes()


def test_checkpoints_change_no_bit_and_only_the_latest_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(adding, "CHECKPOINT_SECONDS", 0)
    array = da.from_array(X, chunks=(7, 3))
    checkpoints = WorkStore.open(tmp_path).checkpoints(Stage("sum", 1), ())
    first = summed(array, checkpoints=checkpoints)
    assert len(list(tmp_path.glob("sum-*"))) == 1
    lazy, reads = counting(X, 7)
    n_left = len(X) - checkpoints.latest()
    assert summed(lazy, checkpoints=checkpoints).tobytes() == first.tobytes()
    assert (len(reads), first.tobytes()) == (n_left, summed(array).tobytes())


def test_quick_blocks_share_tasks(cluster, client):
    class Counter(SchedulerPlugin):
        name, runs, adds = "counter", 0, 0

        def transition(self, key, start, finish, *_, **__):
            if (start, finish) == ("processing", "memory"):
                self.adds += str(key).startswith("add-")
                self.runs += str(key).startswith("column_sums")

    cluster.scheduler.add_plugin(counter := Counter())
    try:
        assert summed(da.ones((4096, 1), chunks=(1, 1))) == 4096
    finally:
        cluster.scheduler.remove_plugin("counter")
    assert 64 <= counter.runs < 512
    assert 0 < counter.adds < counter.runs / 4


@pytest.mark.parametrize("result_bytes", [0, 2**21, 2**23])
def test_sums_that_share_a_task_keep_their_order(client, monkeypatch, result_bytes):
    def bracketed(left, right):
        return f"({left} {right})"

    monkeypatch.setattr(dispatch, "LONGEST_SECONDS", 0)
    starts = Pass(lambda start, _: start, da.ones(11, chunks=1))
    found = starts.reduce(Runner(), "order", bracketed, result_bytes=result_bytes).compute()
    assert found == "((((0 1) (2 3)) ((4 5) (6 7))) ((8 9) 10))"


def test_passes_that_share_a_client_each_get_their_own_timings(client):
    with pool_of(Runner()) as slow, pool_of(Runner()) as quick:
        for pool, seconds in ((slow, 8.0), (quick, 2.0)):
            pool.start("timed", partial(pool.note, 4, seconds)).result()
        assert (slow.pace.block_seconds, quick.pace.block_seconds) == (2, 0.5)


@pytest.mark.parametrize("beside", [3, 25, 130, 1000])
def test_a_chunk_that_straddles_runs_is_read_once(beside):
    (rows, reads), (others, other_reads) = counting(X, 10), counting(np.ones((1000, 1)), beside)
    np.testing.assert_allclose(summed(rows, others), X.sum(axis=0) + 1000)
    assert len(reads) == len(other_reads) == 1000


def test_rows_that_depend_on_all_rows_are_read_twice():
    rows, reads = counting(X / X[:, :1], 10)
    squares = summed((rows - rows.mean(axis=0)) ** 2)
    np.testing.assert_allclose(squares, 1000 * np.var(X / X[:, :1], axis=0))
    assert len(reads) == 2000


def test_persisted_and_shuffled_rows_serve_as_any_others(client):
    expected, array = X.sum(axis=0), da.from_array(X, chunks=(50, 3))
    np.testing.assert_allclose(summed(array.persist(), shared(0)), expected)
    np.testing.assert_allclose(summed(array.rechunk((40, 3), method="p2p")), expected)


ALIVE = weakref.WeakSet()


class Large:
    def __init__(self, *_):
        self.most = len(ALIVE) + 1
        ALIVE.add(self)

    def __add__(self, other):
        result = Large()
        result.most = max(result.most, self.most, other.most)
        return result


def test_large_results_do_not_pile_up_behind_a_slow_block():
    def result(start, _block):
        time.sleep(0.5 * (start == 4))
        return Large()

    with dask.config.set(num_workers=2):
        total = Pass(result, da.ones(400, chunks=1)).reduce(Runner(), "sum", result_bytes=10**9)
    assert total.compute().most < 20


def test_no_block_waits_for_a_slow_one_before_it():
    last_ran = threading.Event()

    def result(start, _block):
        return last_ran.wait(30) if start == 0 else last_ran.set() if start == 30 else None

    with dask.config.set(num_workers=2):
        assert Pass(result, da.ones(64, chunks=1)).each(Runner(), "wait")[0]


def test_nothing_runs_on_after_an_error():
    ran = []

    def result(start, _block):
        time.sleep(0.002)
        ran.append(1 / (start - 100))

    with pytest.raises(ZeroDivisionError):
        Pass(result, da.ones(1000, chunks=1)).each(Runner(), "fail")
    count = len(ran)
    time.sleep(0.1)
    assert len(ran) == count < 500


def worker_of(_start, _block, marks):
    """Go slowly until two workers have had a block."""
    (marks / str(os.getpid())).touch()
    time.sleep(0.1 * (len(list(marks.iterdir())) < 2))
    return get_worker().address


@pytest.mark.slow
def test_a_worker_that_joins_midway_gets_work(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, cluster.get_client():
        threading.Timer(1, cluster.scale, [2]).start()
        found = Pass(worker_of, da.ones(1000, chunks=1), shared(tmp_path)).each(Runner(), "who")
    assert len(set(found)) == 2
