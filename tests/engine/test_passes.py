"""Passes as dask graphs: the order of sums, what is read, what is held, and who gets work."""

import os
import shutil
import threading
import time
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import LocalCluster, SchedulerPlugin, get_worker, wait
from hypothesis import given
from hypothesis import strategies as st

from dmelm.engine import adding, passes
from dmelm.engine.passes import Pass
from dmelm.engine.running import Capacity, Runner, shared, watching
from dmelm.storage.work import Stage, WorkStore

from helpers import counting
from processes import wait_until

X = np.random.default_rng(0).standard_normal((1000, 3)) * np.logspace(0, 12, 1000)[:, None]


def column_sums(_start, block, *others):
    return block.sum(axis=0) + sum(np.sum(other) for other in others)


def summed(array, *others, **options):
    return Pass(column_sums, array, *others).reduce(Runner(), "sum", **options).compute()


@given(st.integers(1, 50_000), st.integers(1, 3000), st.sampled_from([0, 10**7, 10**9]))
def test_runs_lie_within_checkpoints_and_leave_no_thread_idle(n_blocks, n_threads, result_bytes):
    length = passes.run_blocks(n_blocks, n_threads, result_bytes)
    assert adding.checkpoint_blocks(n_blocks, result_bytes) % length == 0
    assert n_blocks // length >= min(n_threads, n_blocks)


def test_sums_agree_to_the_last_bit_however_runs_are_cut(cluster, monkeypatch):
    array = da.from_array(X, chunks=(7, 3))
    with dask.config.set(scheduler="synchronous"):
        expected = summed(array)
    np.testing.assert_allclose(expected, X.sum(axis=0))
    for longest in (1, 8):
        monkeypatch.setattr(passes, "MAX_RUN_BLOCKS", longest)
        assert summed(array).tobytes() == expected.tobytes()
        with cluster.get_client():
            assert summed(array).tobytes() == expected.tobytes()


def test_a_planned_capacity_does_not_set_the_threads():
    runner = Runner(planned=Capacity(10**9, 50, 50))
    with dask.config.set(num_workers=2):
        names = Pass(lambda *_: threading.get_ident(), da.ones(40, chunks=1)).each(runner, "who")
    assert runner.capacity().threads == 50
    assert len(set(names)) <= 2


@pytest.fixture
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(adding, "CHECKPOINT_SECONDS", 0)
    return WorkStore.open(tmp_path).checkpoints(Stage("sum"), ())


def test_a_pass_redoes_only_what_has_no_intact_checkpoint(tmp_path, checkpoints):
    array = da.from_array(X, chunks=(7, 3))
    expected = summed(array).tobytes()
    assert summed(array, checkpoints=checkpoints).tobytes() == expected
    lazy, reads = counting(X, 7)
    assert (summed(lazy, checkpoints=checkpoints).tobytes(), len(reads)) == (expected, 0)
    shutil.rmtree(next(tmp_path.glob("sum-*.rows-112-224")))
    next(tmp_path.glob("sum-*.rows-896-1000/*/c/0")).write_bytes(b"damaged")
    assert (summed(lazy, checkpoints=checkpoints).tobytes(), len(reads)) == (expected, 112 + 104)


def test_checkpoints_serve_a_pass_with_other_blocks(tmp_path, checkpoints):
    summed(da.ones((1000, 3), chunks=(7, 3)), checkpoints=checkpoints)
    shutil.rmtree(next(tmp_path.glob("sum-*.rows-112-224")))
    twos = da.full((1000, 3), 2.0, chunks=(30, 3))
    assert summed(twos, checkpoints=checkpoints).tolist() == [1000 + 112] * 3


def test_a_quick_pass_stores_no_checkpoint(checkpoints, monkeypatch):
    monkeypatch.setattr(adding, "CHECKPOINT_SECONDS", 600)
    summed(da.from_array(X, chunks=(7, 3)), checkpoints=checkpoints)
    assert not checkpoints.finished()


def test_quick_blocks_share_tasks(cluster, client):
    class Counter(SchedulerPlugin):
        name, runs, adds, tasks = "counter", 0, 0, 0

        def transition(self, key, start, finish, *_, **__):
            if (start, finish) == ("processing", "memory"):
                self.adds += dask.utils.key_split(key).startswith("add")
                self.runs += dask.utils.key_split(key).startswith("column_sums")
                self.tasks += 1

    cluster.scheduler.add_plugin(counter := Counter())
    try:
        assert summed(da.ones((512, 1), chunks=(1, 1))) == 512
    finally:
        cluster.scheduler.remove_plugin("counter")
    assert counter.runs == 64
    assert counter.tasks < 80
    assert 0 < counter.adds < counter.runs / 4


@pytest.mark.parametrize("result_bytes", [0, 2**30])
def test_sums_that_share_a_task_keep_their_order(client, result_bytes):
    def bracketed(left, right):
        return f"({left} {right})"

    starts = Pass(lambda start, _: start, da.ones(11, chunks=1))
    found = starts.reduce(Runner(), "order", bracketed, result_bytes=result_bytes).compute()
    assert found == "((((0 1) (2 3)) ((4 5) (6 7))) ((8 9) 10))"


def worker_address(*_):
    return get_worker().address


def test_few_runs_do_not_all_go_to_the_worker_that_has_the_model(client):
    model = Runner().persist(shared(np.ones(10**6)))
    found = Pass(worker_address, da.ones(2, chunks=1), model).each(Runner(), "who")
    assert len(set(found)) == 2


def test_persisted_blocks_are_used_where_they_lie(client):
    rows = da.random.default_rng(0).random((40, 50_000), chunks=(1, -1)).persist()
    wait(rows)
    holders = client.who_has(rows)
    found = Pass(worker_address, rows).each(Runner(), "who")
    assert np.mean([found[at] in holders[rows.name, at, 0] for at in range(40)]) > 0.8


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


def held_rows(_start, block, *_others):
    return block.most


@pytest.mark.parametrize("method", ["reduce", "each"])
def test_a_thread_holds_the_rows_of_one_block_at_a_time(method):
    rows = da.map_blocks(Large, da.ones(600, chunks=1), meta=np.empty(0))
    passing = Pass(held_rows, rows, da.ones(600, chunks=7), shared(0))
    with dask.config.set(num_workers=2):
        if method == "reduce":
            assert passing.reduce(Runner(), "most", max).compute() <= 2
        else:
            assert max(passing.each(Runner(), "most")) <= 2


def test_no_block_waits_for_a_slow_one_before_it():
    last_ran = threading.Event()

    def result(start, _block):
        if start == 30:
            last_ran.set()
        return start > 0 or last_ran.wait(30)

    with dask.config.set(num_workers=2):
        assert Pass(result, da.ones(64, chunks=1)).each(Runner(), "wait")[0]


def test_nothing_runs_on_after_an_error():
    ran = []

    def result(start, _block):
        time.sleep(0.002)
        ran.append(start)
        return 1 / (len(ran) < 100)

    with pytest.raises(ZeroDivisionError):
        Pass(result, da.ones(1000, chunks=1)).each(Runner(), "fail")
    count = len(ran)
    time.sleep(0.1)
    assert len(ran) == count < 500


def marked_slowly(start, _block, marks):
    (marks / str(start)).touch()
    time.sleep(0.01)
    return 0


@pytest.mark.slow
def test_an_interrupt_cancels_the_rest_of_a_pass_on_workers(client, tmp_path):
    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    slow = Pass(marked_slowly, da.ones(600, chunks=1), shared(tmp_path))
    # The traceback is kept, as a notebook keeps it, and with it every future.
    with watching(interrupt), pytest.raises(KeyboardInterrupt) as _kept:
        slow.reduce(Runner(), "slow")
    wait_until(lambda: not any(client.processing().values()))
    assert len(list(tmp_path.iterdir())) < 300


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
