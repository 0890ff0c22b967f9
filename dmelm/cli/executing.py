"""Running a workflow on its cluster, with progress and summaries."""

from contextlib import nullcontext

from dmelm.cli.cluster import connected, known_capacity, sized_for
from dmelm.cli.messages import print_json, print_plan, print_summary, say, stderr
from dmelm.cli.options import Flags
from dmelm.cli.progress import showing_progress
from dmelm.engine.host import release_free_memory
from dmelm.engine.running import Runner, StageProgress, watching
from dmelm.jobs.settings import Cluster, Invocation, Workflow, checked
from dmelm.jobs.summary import logging_to
from dmelm.jobs.workflow import Steps, read_workflow, with_files_in
from dmelm.storage.paths import absolute


def run_flags(given: Flags, how: Invocation) -> None:
    steps = Steps(checked(Workflow, given), absolute("."), how.overwrite, is_file=False)
    [summary] = _execute(steps, how, has_headings=False).values()
    if how.as_json:
        print_json(summary)


def run_file(path: str, cluster: Flags, how: Invocation) -> None:
    workflow = read_workflow(absolute(path))
    flags = checked(Cluster, cluster)
    if flags.given("worker_wait"):
        workflow = workflow.changed(cluster=with_files_in(absolute("."), flags))
    elif flags.given():
        # How long to wait says nothing about which cluster to use.
        workflow = workflow.changed(cluster=workflow.cluster.changed(**flags.given()))
    steps = Steps(workflow, absolute(path).parent, how.overwrite, is_file=True)
    summaries = _execute(steps, how, has_headings=True)
    if how.as_json:
        print_json({"steps": summaries})


def _free_memory(progress: StageProgress) -> None:
    # A quick stage has freed little, and the next one would only have to fault it in again.
    if progress.seconds > 0.1:
        release_free_memory()


def _execute(steps: Steps, how: Invocation, has_headings: bool) -> dict[str, Flags]:
    """Return each step's summary. What cannot fit is refused before a cluster is started for it."""
    dry_run, as_json = how.dry_run, how.as_json
    cluster = sized_for(steps.cluster, steps.table_values, steps.array_values)
    capacity = known_capacity(cluster)
    plans = steps.plans(capacity) if capacity else None
    summaries = {}
    if plans is None or not dry_run:
        log = logging_to(say) if how.verbose else nullcontext()
        with connected(cluster), showing_progress(stderr), log, watching(_free_memory):
            plans = steps.plans(Runner().capacity()) if plans is None else plans
            for name, summary in () if dry_run else steps.run():
                summaries[name] = summary
                print_summary(summary, name if has_headings else None, quiet=as_json)
    if not dry_run:
        return summaries
    for name, plan in () if as_json else plans.items():
        print_plan(name, plan)
    return {name: {"plan": plan} for name, plan in plans.items()}
