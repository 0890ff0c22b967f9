"""Running a workflow on its cluster, with progress and summaries."""

from dmelm.cli.cluster import connected, known_capacity
from dmelm.cli.messages import print_json, print_plan, print_summary, stderr
from dmelm.cli.options import Flags
from dmelm.cli.progress import showing_progress
from dmelm.engine.running import Runner
from dmelm.jobs.settings import Cluster, Workflow, checked
from dmelm.jobs.workflow import CLUSTER_FILES, Steps, read_workflow
from dmelm.storage.paths import absolute


def run_flags(given: Flags, overwrite: bool, dry_run: bool, as_json: bool) -> None:
    steps = Steps(checked(Workflow, given), absolute("."), overwrite, is_file=False)
    [summary] = _execute(steps, dry_run, as_json, has_headings=False).values()
    if as_json:
        print_json(summary)


def run_file(path: str, cluster: Flags, overwrite: bool, dry_run: bool, as_json: bool) -> None:
    workflow = read_workflow(absolute(path))
    if cluster:
        files = {key: str(absolute(cluster[key])) for key in CLUSTER_FILES if key in cluster}
        workflow = workflow.changed(cluster=checked(Cluster, cluster | files))
    steps = Steps(workflow, absolute(path).parent, overwrite, is_file=True)
    summaries = _execute(steps, dry_run, as_json, has_headings=True)
    if as_json:
        print_json({"steps": summaries})


def _execute(steps: Steps, dry_run: bool, as_json: bool, has_headings: bool) -> dict[str, Flags]:
    """What cannot fit is refused before a cluster is started for it."""
    capacity = known_capacity(steps.cluster)
    plans = steps.plans(capacity) if capacity else None
    summaries = {}
    if plans is None or not dry_run:
        with connected(steps.cluster), showing_progress(stderr):
            plans = steps.plans(Runner().capacity()) if plans is None else plans
            for name, summary in () if dry_run else steps.run():
                summaries[name] = summary
                print_summary(summary, name if has_headings else None, quiet=as_json)
    if not dry_run:
        return summaries
    for name, plan in () if as_json else plans.items():
        print_plan(name, plan)
    return {name: {"plan": plan} for name, plan in plans.items()}
