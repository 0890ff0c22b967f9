"""How many threads one long task may use."""

import dask
from distributed import LocalCluster

from dmelm.engine.running import TASK_THREADS, Runner, task, task_threads


def threads_in_a_task():
    return Runner().fetch(task(task_threads))[0]


def test_without_a_cluster_a_task_has_as_many_threads_as_dask():
    with dask.config.set(scheduler="threads", num_workers=5):
        assert threads_in_a_task() == 5
    with dask.config.set(scheduler="sync"):
        assert threads_in_a_task() == 1


def test_on_a_cluster_a_task_has_its_workers_threads_and_not_the_hosts():
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=7, protocol="tcp://", **options)
    with cluster, cluster.get_client():
        assert threads_in_a_task() == 7
        with dask.config.set({TASK_THREADS: 3}):
            assert threads_in_a_task() == 3
