"""The cluster that the command chooses and starts by itself."""

import pytest

from dmelm.cli.cluster import connected, sized_for
from dmelm.engine.running import Runner, task, task_threads
from dmelm.jobs.settings import Cluster


def test_an_array_stays_on_threads_at_a_size_where_a_table_gets_workers():
    assert sized_for(Cluster(), table_values=0, array_values=10**8).workers == 0
    assert sized_for(Cluster(), table_values=10**8, array_values=0).workers is None
    assert sized_for(Cluster(), table_values=0, array_values=10**9).workers is None
    assert sized_for(Cluster(workers=3), table_values=0, array_values=10).workers == 3


@pytest.mark.slow
def test_a_long_task_may_use_the_cores_of_all_local_workers(monkeypatch):
    monkeypatch.setattr("dmelm.cli.cluster.CPU_COUNT", 8)
    with connected(Cluster(workers=2)) as client:
        assert set(client.nthreads().values()) == {1}
        assert Runner().fetch(task(task_threads)) == [2]
