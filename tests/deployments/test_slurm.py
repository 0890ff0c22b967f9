import json
import os
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import zarr

from dmelm import read

from helpers import assert_same
from processes import CLUSTER_FOLDER, ENVIRONMENT, finished, hosts, started, wait_until

pytestmark = pytest.mark.slow

CONFIGURATION = """
ClusterName=test
SlurmctldHost={node}(10.77.0.1)
AuthInfo=socket={folder}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={node} NodeAddr=10.77.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm():
    """Runs a command on a host of its own that is a one-node SLURM."""
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))):
        pytest.skip("needs slurm-wlm and munge")
    with ExitStack() as stack:
        [host] = stack.enter_context(hosts(1))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(node=node, folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        environment = ENVIRONMENT | {"SLURM_CONF": str(folder / "slurm.conf")}
        files = [f"--{own}-file={folder}/munge.{own}" for own in ("key", "pid", "seed", "log")]
        stack.enter_context(
            started(*host, "munged", "-Ff", f"--socket={folder}/munge.socket", *files)
        )
        wait_until((folder / "munge.socket").exists)
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(started(*host, daemon, "-D", env=environment))

        def run(*arguments, **options):
            return finished(*host, *arguments, env=environment, **options).stdout.strip()

        wait_until(lambda: run("sinfo", "-ho", "%t") == "idle", 60)
        yield run
        run("scancel", "--partition=all")
        wait_until(lambda: not run("squeue", "-h"))


def test_a_requeued_workflow_gives_what_a_local_cluster_does(slurm, roll, roll_model, tmp_path):
    zarr.create_array(tmp_path / "rows.zarr", data=roll[0])
    guide = (CLUSTER_FOLDER / "slurm/workflow.toml").read_text()
    (tmp_path / "workflow.toml").write_text(guide.replace("ib0", "net").replace("= 32", "= 2"))
    run = tmp_path / "results/embed"
    job = slurm(
        "sbatch",
        "--parsable",
        CLUSTER_FOLDER / "slurm/driver.sbatch",
        "workflow.toml",
        cwd=tmp_path,
    )
    log = tmp_path / f"slurm-{job}.out"

    def state():
        return slurm("squeue", "-hj", job, "-o", "%T")

    wait_until(lambda: list(run.glob("work.zarr/prepared-*")))
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: state() == "PENDING")
    assert "stopped; the same command again resumes" in log.read_text()
    # A node refuses a job in the second in which its last credential was revoked.
    time.sleep(3)
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_until(lambda: not slurm("squeue", "-h"), 400)
    summary = json.loads((run / "run.json").read_text())
    assert (summary["status"], summary["timings"]["sample"]["reused"]) == ("complete", 1), (
        log.read_text()
    )
    assert_same(roll_model.transform(roll[0]), read(run / "embedding.zarr"))
    assert not list(tmp_path.glob(".dmelm-*"))


def test_a_wrong_queue_and_a_job_that_dies_end_the_run_with_the_cause(slurm, roll, tmp_path):
    (folder := tmp_path / "my runs").mkdir()
    zarr.create_array(folder / "rows.zarr", data=roll[0])
    guide = (CLUSTER_FOLDER / "slurm/workflow.toml").read_text().replace("ib0", "net")
    causes = {
        'queue = "absent"': "invalid partition",
        'prologue = ["no_such_module || exit"]': "no_such_module: command not found",
    }
    for line, cause in causes.items():
        (folder / "workflow.toml").write_text(f"{guide.replace('= 32', '= 1')}\n{line}\n")
        said = slurm("sh", "-c", "dmelm run workflow.toml 2>&1; echo exit $?", cwd=folder)
        assert (cause in said, said.endswith("exit 2")) == (True, True), said
