"""Workers as SLURM jobs, and the reason when none comes.

dask only logs a job that `sbatch` refuses, and never notices one that ends before it connects.
"""

import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import psutil
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Status

from dmelm.cli import tls
from dmelm.errors import InputError, WorkerError
from dmelm.jobs.settings import Slurm

# A site's controller serves all its users, so `squeue` is asked no more often than this.
SQUEUE_SECONDS = 10.0
# SLURM's reasons for a pending job that waiting does not remove.
NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|BadConstraints|DependencyNeverSatisfied|(QOS|Assoc)(Max\w+Per(Job|Node)|Min)\w*"
    r"|MaxMemPerLimit|launch.failed.requeued.held"
)
SHOWN_LOG_LINES = 5


class WorkerJobs:
    """The jobs that have been submitted for one run, and what became of them."""

    def __init__(self) -> None:
        self.submitted = list["_Job"]()
        # How many jobs had been submitted when a worker was last seen.
        self._n_before = 0
        self._asked_at, self._is_expecting = -math.inf, False

    def note_worker(self) -> None:
        """Take note that a worker is connected now."""
        self._n_before = len(self.submitted)

    def expects_worker(self) -> bool:
        """Return whether a job is queued or starting. Raise `WorkerError` if they have failed."""
        if self.submitted and time.monotonic() - self._asked_at >= SQUEUE_SECONDS:
            self._is_expecting = self._look_at_queue(list(self.submitted))
            self._asked_at = time.monotonic()
        return self._is_expecting

    def _look_at_queue(self, jobs: list["_Job"]) -> bool:
        reasons = _reasons_of([job.job_id for job in jobs if job.job_id])
        if reasons is None:
            return False
        if not all(map(NEVER_STARTS.match, reasons.values())):
            return True
        for job_id, reason in reasons.items():
            raise WorkerError(
                f"SLURM will never start the worker job {job_id}, for the reason {reason}; "
                "check the queue, account, walltime, cores and memory in [cluster.slurm]"
            )
        if len(jobs) == self._n_before:
            # A job that had a worker has ended, and dask is about to replace it.
            return False
        if jobs[-1].refusal:
            raise WorkerError(f"sbatch refused the worker job: {jobs[-1].refusal}")
        raise WorkerError(_early_end(jobs[-1].job_id))


def _reasons_of(job_ids: list[str]) -> dict[str, str] | None:
    """Return SLURM's reason for each of these jobs that has not ended, or None if it cannot say."""
    if not job_ids:
        return {}
    command = ["squeue", "--noheader", "--format=%i %r", f"--jobs={','.join(job_ids)}"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if answer.returncode:
        # This is squeue's answer for a single job that it has forgotten.
        return {} if "Invalid job id" in answer.stderr else None
    pairs = (line.strip().partition(" ") for line in answer.stdout.splitlines())
    return {job_id: reason for job_id, _, reason in pairs if job_id}


def _early_end(job_id: str | None) -> str:
    message = f"the worker job {job_id} ended before its worker connected"
    log = Path(f"slurm-{job_id}.out")
    with suppress(OSError):
        if lines := log.read_text("utf-8", "replace").strip().splitlines():
            return "\n".join([f"{message}; {log} ends with:", *lines[-SHOWN_LOG_LINES:]])
    return f"{message}; see its log, and check the prologue and the interface in [cluster.slurm]"


class _Job(SLURMJob):
    """A job that quotes its paths, which dask-jobqueue does not, and notes how its start went."""

    def __init__(self, *arguments: Any, jobs: WorkerJobs, security: Any, **options: Any) -> None:
        files = security.get_tls_config_for_role("worker")
        flags = ["--preload", tls.__name__]
        for key in ("ca_file", "cert", "key"):
            flags += [f"--tls-{key.replace('_', '-')}", shlex.quote(files[key])]
        python = shlex.quote(dask.config.get("jobqueue.slurm.python", None) or sys.executable)
        options |= {"python": python, "worker_extra_args": flags}
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
        self._jobs, self.refusal = jobs, ""

    async def start(self) -> None:
        try:
            await super().start()  # type: ignore[no-untyped-call]
        except (OSError, RuntimeError, ValueError) as error:
            # dask-jobqueue puts sbatch's own words last.
            self.refusal = str(error).rpartition("stderr:")[2].strip() or "it gave no reason"
            self.status = Status.failed
            raise
        finally:
            self._jobs.submitted.append(self)

    async def close(self) -> None:
        await super().close()  # type: ignore[no-untyped-call]
        # dask checks this of every job that is still referred to, and dask-jobqueue omits it.
        self.status = Status.closed


def _temporary_security(folder: Path) -> Any:
    """Return new TLS settings, with the workers' part in files in a folder that they can see."""
    security = tls.TolerantSecurity.temporary()
    for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
        (path := folder / name).touch(mode=0o600)
        path.write_text(getattr(security, name), "ascii")
        setattr(security, name, str(path))
    return security


@contextmanager
def slurm_cluster(slurm: Slurm, dashboard: str) -> Iterator[tuple[Any, WorkerJobs]]:
    """Yield a cluster and its jobs. Certificates for this run go in the current folder."""
    if slurm.interface not in psutil.net_if_addrs():
        known = ", ".join(psutil.net_if_addrs())
        raise InputError(f"this host has no interface {slurm.interface!r}; it has {known}")
    if not shutil.which("sbatch"):
        raise InputError("a slurm section needs the program sbatch, which is not on the PATH")
    jobs = WorkerJobs()
    with (
        tempfile.TemporaryDirectory(prefix=".dmelm-", dir=".") as shared,
        SLURMCluster(
            job_cls=_Job,  # type: ignore[arg-type]
            jobs=jobs,
            cores=slurm.cores,
            memory=slurm.memory,
            # One solve needs all of a job's memory.
            processes=1,
            walltime=slurm.walltime,
            queue=slurm.queue,
            account=slurm.account,
            interface=slurm.interface,
            job_name="dmelm-worker",
            job_script_prologue=list(slurm.prologue),
            job_extra_directives=list(slurm.directives),
            security=_temporary_security(Path(shared).resolve()),
            scheduler_options={"dashboard_address": dashboard},
        ) as running,
    ):
        # Stages follow each other closely, so a worker must idle for a while before it is let go.
        running.adapt(minimum_jobs=slurm.min_jobs, maximum_jobs=slurm.max_jobs, wait_count=60)
        yield running, jobs
